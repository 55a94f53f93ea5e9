-- Finish tasks whose records are on disk: count them, keep failures, and tell those who asked.
--
-- Keys: children, counts, galleries, gallery, held, messages, pace, replies, reply, results,
--   states, and those of its includes.
-- Arguments:
--   worker                    who holds them. The gateway has none, since its refusals were never
--                             queued
--   tasks                     their summaries, from broker/receipts.py. Replies and records follow
--                             in ARGV
--   reply_seconds, batch_ms   how long a reply, and a `reply_to` list, are kept
--   failures_kept, failure_bytes
--                             how many failures Redis keeps
--   gallery_buckets, gallery_pictures
--                             how many of the latest pictures are named
--   pace_slot_seconds, pace_seconds
--                             how the pace is counted, and for how long
-- Returns: 1 if some failures are to be moved to files.
--
--#include batches: add_to_batch, forget_idle_batches, note_if_done, read_batch
--#include callbacks: queue_callback
--#include datasets: leave_for_packing
--#include failures: keep_failure, surplus_failures
--#include records: announce_record, trim_announcements

local held = args.worker and KEY.held .. args.worker
local counts, galleries, endings, finished = {}, {}, {}, {}
local failed, cancelled = 0, 0
local function count(name, amount) counts[name] = (counts[name] or 0) + amount end

local function tell_recipients(task)
  if task.reply then
    redis.call('SET', KEY.reply .. task.id, ARGV[task.reply], 'EX', whole(args.reply_seconds))
    announce(KEY.replies, task.id)
  end
  if task.callback then
    -- A dataset's record has no file yet.
    local body = task.entry and ARGV[task.copy]
    local record = not body and task.record or nil
    queue_callback(task.id, { url = task.callback, host = task.callback_host, body = body, record = record })
  end
  -- A caller who has put something else under that name must not stop the queue.
  if task.reply_to and type(redis.pcall('RPUSH', KEY.results .. task.reply_to, ARGV[task.copy])) == 'number' then
    redis.call('PEXPIRE', KEY.results .. task.reply_to, whole(args.batch_ms))
  end
end

local function finish(task, state)
  local batch = state.batch and read_batch(state.batch)
  if task.entry then leave_for_packing(task, state, batch) else announce_record(task.id, task.record) end
  tell_recipients(task)
  local ending = not task.reason and 'succeeded' or task.reason == 'cancelled' and 'cancelled' or 'failed'
  if ending == 'failed' then
    local message = args.failures_kept > 0 and args.failure_bytes > 0 and redis.call('HGET', KEY.messages, task.id)
    if message then keep_failure(task, message, batch) end
    failed = failed + 1
    if task.reason == 'status' then count('status:' .. task.code, 1) end
  end
  if ending == 'cancelled' then cancelled = cancelled + 1 end
  if state.has_children then redis.call('UNLINK', KEY.children .. task.id) end

  finished[#finished + 1] = task.id
  if batch then
    endings[batch] = endings[batch] or { succeeded = 0, failed = 0, cancelled = 0 }
    endings[batch][ending] = endings[batch][ending] + 1
  end
  count(task.outcome, 1)
  count('bytes', task.size)
  count('ms', task.ms)
  count(task.latency, 1)
  if task.picture then
    galleries[task.bucket] = galleries[task.bucket] or {}
    table.insert(galleries[task.bucket], task.picture)
  end
end

local function finish_those_held()
  local ids = {}
  for index, task in ipairs(args.tasks) do ids[index] = task.id end
  local are_held, texts = redis.call('SMISMEMBER', held, unpack(ids)), redis.call('HMGET', KEY.states, unpack(ids))
  -- Tasks that were admitted together have the same state.
  local states, seen = {}, {}
  for index, task in ipairs(args.tasks) do
    if are_held[index] == 1 and not seen[task.id] then
      seen[task.id], states[texts[index]] = true, states[texts[index]] or cjson.decode(texts[index])
      finish(task, states[texts[index]])
    end
  end
end

local function finish_refusals()
  for _, task in ipairs(args.tasks) do finish(task, {}) end
end

-- A script that fails is not undone. So the tasks before a failure are finished all the same, lest
-- their recipients be told again, and the others stay as they are.
local is_whole, failure = pcall(held and finish_those_held or finish_refusals)
if held and #finished > 0 then
  redis.call('SREM', held, unpack(finished))
  redis.call('HDEL', KEY.states, unpack(finished))
  redis.call('HDEL', KEY.messages, unpack(finished))
end
for batch, amounts in pairs(endings) do
  for ending, amount in pairs(amounts) do add_to_batch(batch, ending, amount) end
end
for batch in pairs(endings) do note_if_done(batch) end
for name, amount in pairs(counts) do redis.call('HINCRBY', KEY.counts, name, whole(amount)) end
if not is_whole then error(failure) end
if #finished == 0 then return end

trim_announcements()

local slot = KEY.pace .. math.floor(clock[1] / args.pace_slot_seconds)
-- A cancelled task is no work, and would only put a spike in the pace.
redis.call('HINCRBY', slot, 'finished', #finished - cancelled)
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
