-- Queue, in this queue, children that a task has staged.
--
-- Keys: batch_seen, children, held, states, and those of its includes.
-- Arguments:
--   parent, worker, lanes  that task, who holds it, and its own queue's prefix
--   ids                    the children that its record names
--   date                   for their records
-- Returns: how many of the ids it got to.
--
--#include adding: add_task
--#include batches: read_batch
--#include lanes: is_cancelled

local MAX_BYTES = 2 * 1024 * 1024

if redis.call('SISMEMBER', key_in(args.lanes, KEY.held) .. args.worker, args.parent) == 0 then return #args.ids end
local parent = cjson.decode(redis.call('HGET', key_in(args.lanes, KEY.states), args.parent))
local staged, seen = KEY.children .. args.parent, KEY.batch_seen .. parent.batch
-- They do not open a closed batch again, and those of a cancelled task are cancelled.
local seal = is_cancelled(parent) and read_batch(parent.batch).cancelled_at or 0

local bytes = 0
for index, id in ipairs(args.ids) do
  local entry = redis.call('HGET', staged, id) or ''
  local once_in_batch, message = entry:sub(1, 1) == '1', entry:sub(2)
  if entry ~= '' and not (once_in_batch and redis.call('HEXISTS', seen, id) == 1) then
    -- Format 2 staged no host, and the worker that gets such a child refiles it.
    local host = redis.call('HGET', staged, id .. ' host') or ''
    local state = { host = host, batch = parent.batch, date = args.date, parent = args.parent }
    -- A crawl that began under an earlier format's rules ends under them.
    state.format = parent.format or 2
    add_task(id, message, state, seal)
    if once_in_batch then redis.call('HSET', seen, id, '') end
    redis.call('HSET', staged, id, '')
  end
  bytes = bytes + #entry
  if bytes >= MAX_BYTES or index == #args.ids then
    wake_workers()
    return index
  end
end
