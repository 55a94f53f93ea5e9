-- Acknowledge tasks whose records are on disk: count them, keep failures, wake waiting callers.
-- Replies follow the arguments in ARGV. The gateway has no `worker`: its refusals were never queued.

local counts, galleries, finished, failed = {}, {}, 0, 0
local function count(name, amount) counts[name] = (counts[name] or 0) + amount end

local function keep_failure(task)
  local message = redis.call('HGET', MESSAGES, task.id)
  if not message then return end
  redis.call(
    'XADD', FAILED, '*', 'reason', task.reason, 'host', task.host, 'bucket', task.bucket,
    'id', task.id, 'repeatable', task.repeatable and 1 or 0, 'message', message
  )
  count_failure(task.reason, task.host, 1)
end

for _, task in ipairs(args.tasks) do
  if not args.worker or redis.call('SREM', held_key(args.worker), task.id) == 1 then
    finished = finished + 1
    count(task.outcome, 1)
    count('bytes', task.size)
    count('ms', task.ms)
    count(task.latency, 1)
    if task.reason then
      failed = failed + 1
      keep_failure(task)
    end
    redis.call('HDEL', STATES, task.id)
    redis.call('HDEL', MESSAGES, task.id)
    redis.call('XADD', 'picspider:finished', 'MAXLEN', '~', args.finished_kept, '*', 'r', task.record)
    if args.task_seconds > 0 then
      redis.call('SET', 'picspider:done:' .. task.id, task.record, 'EX', args.task_seconds)
    end
    if task.reply then
      redis.call('SET', 'picspider:reply:' .. task.id, ARGV[task.reply], 'EX', args.reply_seconds)
      redis.call('PUBLISH', 'picspider:replies', task.id)
    end
    if task.picture then
      galleries[task.bucket] = galleries[task.bucket] or {}
      table.insert(galleries[task.bucket], task.picture)
    end
  end
end
if finished == 0 then return end

for name, amount in pairs(counts) do redis.call('HINCRBY', prefix .. 'counts', name, amount) end

local slot = prefix .. 'pace:' .. math.floor(clock[1] / args.pace_slot_seconds)
redis.call('HINCRBY', slot, 'finished', finished)
redis.call('HINCRBY', slot, 'failed', failed)
redis.call('EXPIRE', slot, args.pace_seconds)

local excess = failed > 0 and redis.call('XLEN', FAILED) - args.failures_kept or 0
if excess > 0 then
  for _, entry in ipairs(redis.call('XRANGE', FAILED, '-', '+', 'COUNT', math.min(excess, 2000))) do
    forget_failure(entry)
  end
end

for bucket, pictures in pairs(galleries) do
  local gallery = 'picspider:gallery:' .. bucket
  redis.call('LPUSH', gallery, unpack(pictures, math.max(1, #pictures - args.gallery_pictures + 1)))
  redis.call('LTRIM', gallery, 0, args.gallery_pictures - 1)
  redis.call('ZADD', 'picspider:galleries', now, bucket)
  if redis.call('ZCARD', 'picspider:galleries') > args.gallery_buckets then
    redis.call('DEL', 'picspider:gallery:' .. redis.call('ZPOPMIN', 'picspider:galleries')[1])
  end
end
