-- Acknowledge tasks whose records are on disk: count them, keep failures, tell those who asked.
-- Replies and records follow the arguments in ARGV. Returns 1 if some failures are to be spilled.
-- The gateway has no `worker`: its refusals were never queued.
--#include datasets
--#include failures
--#include records

local held = args.worker and KEY.held .. args.worker
local counts, galleries, finished, failed = {}, {}, 0, 0
local function count(name, amount) counts[name] = (counts[name] or 0) + amount end

local function tell_recipients(task)
  if task.reply then
    redis.call('SET', KEY.reply .. task.id, ARGV[task.reply], 'EX', whole(args.reply_seconds))
    announce(KEY.replies, task.id)
  end
  if task.callback then
    -- A dataset's record has no file yet.
    local body = task.entry and ARGV[task.copy]
    queue_callback(task.id, { url = task.callback, body = body, record = not body and task.record or nil })
  end
  -- A caller who has put something else under that name must not stop the queue.
  if task.reply_to and type(redis.pcall('RPUSH', KEY.results .. task.reply_to, ARGV[task.copy])) == 'number' then
    redis.call('PEXPIRE', KEY.results .. task.reply_to, whole(args.batch_ms))
  end
end

local function finish(task)
  local state = held and state_of(task.id) or {}
  local batch = state.batch and read_batch(state.batch)
  if task.entry then leave_for_packing(task, state, batch) else announce_record(task.id, task.record) end
  tell_recipients(task)
  local ending = not task.reason and 'succeeded' or task.reason == 'cancelled' and 'cancelled' or 'failed'
  if ending == 'failed' then
    failed = failed + 1
    local message = args.failures_kept > 0 and args.failure_bytes > 0 and redis.call('HGET', KEY.messages, task.id)
    if message then keep_failure(task, message, batch) end
  end
  -- Last, because a script that fails is not undone, and the task must not be forgotten half done.
  if held then redis.call('SREM', held, task.id) end
  if state.has_children then redis.call('UNLINK', KEY.children .. task.id) end
  redis.call('HDEL', KEY.states, task.id)
  redis.call('HDEL', KEY.messages, task.id)
  if batch then
    add_to_batch(batch, ending, 1)
    note_if_done(batch)
  end
end

for _, task in ipairs(args.tasks) do
  if not held or redis.call('SISMEMBER', held, task.id) == 1 then
    finish(task)
    finished = finished + 1
    count(task.outcome, 1)
    count('bytes', task.size)
    count('ms', task.ms)
    count(task.latency, 1)
    if task.picture then
      galleries[task.bucket] = galleries[task.bucket] or {}
      table.insert(galleries[task.bucket], task.picture)
    end
  end
end
if finished == 0 then return end

for name, amount in pairs(counts) do redis.call('HINCRBY', KEY.counts, name, whole(amount)) end

local slot = KEY.pace .. math.floor(clock[1] / args.pace_slot_seconds)
redis.call('HINCRBY', slot, 'finished', finished)
redis.call('HINCRBY', slot, 'failed', failed)
redis.call('EXPIRE', slot, args.pace_seconds)

forget_idle_batches()

for bucket, pictures in pairs(galleries) do
  local gallery = KEY.gallery .. bucket
  redis.call('LPUSH', gallery, unpack(pictures, math.max(1, #pictures - args.gallery_pictures + 1)))
  redis.call('LTRIM', gallery, 0, args.gallery_pictures - 1)
  redis.call('ZADD', KEY.galleries, now, bucket)
  if redis.call('ZCARD', KEY.galleries) > args.gallery_buckets then
    redis.call('DEL', KEY.gallery .. redis.call('ZPOPMIN', KEY.galleries)[1])
  end
end
return failed > 0 and math.max(surplus_failures()) > 0 and 1 or 0
