-- Acknowledge tasks whose records are on disk: count them, keep failures, wake waiting callers.
-- Replies follow the arguments in ARGV. The gateway has no `worker`: its refusals were never queued.
--#include failures

local held = args.worker and KEY.held .. args.worker
local counts, galleries, finished, failed = {}, {}, 0, 0
local function count(name, amount) counts[name] = (counts[name] or 0) + amount end

local function finish(task)
  redis.call('XADD', KEY.finished, 'MAXLEN', '~', whole(args.finished_kept), '*', 'r', task.record)
  if args.task_seconds > 0 then
    redis.call('SET', KEY.done .. task.id, task.record, 'EX', whole(args.task_seconds))
  end
  if task.reply then
    redis.call('SET', KEY.reply .. task.id, ARGV[task.reply], 'EX', whole(args.reply_seconds))
    announce(KEY.replies, task.id)
  end
  if task.reason then
    failed = failed + 1
    local message = redis.call('HGET', KEY.messages, task.id)
    if message then keep_failure(task, message) end
  end
  -- Last, because a script that fails is not undone, and the task must not be forgotten half done.
  if held then redis.call('SREM', held, task.id) end
  redis.call('HDEL', KEY.states, task.id)
  redis.call('HDEL', KEY.messages, task.id)
end

local function trim_failures()
  local kept = redis.call('XLEN', KEY.failed)
  local bytes = tonumber(redis.call('HGET', KEY.counts, 'failed_bytes')) or 0
  for _ = 1, math.min(kept, failed + 2000) do
    if kept <= args.failures_kept and bytes <= args.failure_bytes then break end
    kept, bytes = kept - 1, forget_failure(redis.call('XRANGE', KEY.failed, '-', '+', 'COUNT', 1)[1])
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

if failed > 0 then trim_failures() end

for bucket, pictures in pairs(galleries) do
  local gallery = KEY.gallery .. bucket
  redis.call('LPUSH', gallery, unpack(pictures, math.max(1, #pictures - args.gallery_pictures + 1)))
  redis.call('LTRIM', gallery, 0, args.gallery_pictures - 1)
  redis.call('ZADD', KEY.galleries, now, bucket)
  if redis.call('ZCARD', KEY.galleries) > args.gallery_buckets then
    redis.call('DEL', KEY.gallery .. redis.call('ZPOPMIN', KEY.galleries)[1])
  end
end
