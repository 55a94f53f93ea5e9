-- Keep a task's children until its record says which of them stand.
--
-- Keys: batch_seen, children, held, and those of its includes.
-- Arguments:
--   parent, worker  that task, and who holds it
--   children        each has `digest`, `host` and `once_in_batch`. Their messages follow in ARGV
--   salt            for the batch's ids, if it has none yet
-- Returns: nothing if the task has another owner now. Else their ids, with '' for a request that
--   the batch has followed.
--
--#include adding: id_from, salt_of

if redis.call('SISMEMBER', KEY.held .. args.worker, args.parent) == 0 then return end
local state = state_of(args.parent)
state.has_children = true
save_state(args.parent, state)

local seen, salt = KEY.batch_seen .. state.batch, salt_of(state.batch, args.salt)
local staged, ids = KEY.children .. args.parent, {}
for index, child in ipairs(args.children) do
  local id = id_from((child.once_in_batch and salt or args.parent) .. child.digest)
  if child.once_in_batch and redis.call('HEXISTS', seen, id) == 1 then
    id = ''
  elseif redis.call('HSETNX', staged, id, (child.once_in_batch and '1' or '0') .. ARGV[index + 1]) == 1 then
    redis.call('HSET', staged, id .. ' host', child.host)
  end
  ids[index] = id
end
return ids
