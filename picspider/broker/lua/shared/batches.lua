-- A batch's counts and state. All spiders share them. Its hash has these, and 0 stands for unset:
--
--   number        tells it from an earlier batch of the same name
--   lane          the number of its lane in each queue. Cancelling gives it a new one
--   priority, callback
--   callback_host    whose line its callback waits in. Format 2's batches have none, and share a line
--   total, succeeded, failed, cancelled    the rest of `total` is pending
--   closed, paused
--   done          it has been closed with nothing pending, and its callback queued
--   closed_at, cancelled_at    the seal up to which unsorted messages came before that
--   tentative     it was made only in case it has messages that are not sorted yet
--   dataset       the id of the one that its pictures go to
--   unpacked      how many of its samples, records and pushes wait for that dataset's packer
--   salt          makes the ids of the requests that its spiders follow
--
--#include callbacks: queue_callback

local BATCH_NUMBERS = {
  'number', 'lane', 'priority', 'total', 'succeeded', 'failed', 'cancelled',
  'closed', 'paused', 'done', 'closed_at', 'cancelled_at', 'tentative', 'dataset', 'unpacked',
}
local TIDY_AT_ONCE = 200

local NO_TEAM = ''

-- A team's batch is kept under both their names, as `scoped` in contract/teams.py joins them.
local function team_of(name) return name:match('^(%w[%w_-]*)\31') or NO_TEAM end

local batches_read = {}

-- False if there is none.
local function read_batch(name)
  if batches_read[name] == nil then
    local values = redis.call('HMGET', KEY.batch .. name, unpack(BATCH_NUMBERS))
    local batch = { name = name, team = team_of(name) }
    for index, field in ipairs(BATCH_NUMBERS) do batch[field] = tonumber(values[index]) or 0 end
    batches_read[name] = batch.number > 0 and batch
  end
  return batches_read[name]
end

local function change_batch(batch, field, value)
  if batch[field] == value then return end
  batch[field] = value
  redis.call('HSET', KEY.batch .. batch.name, field, whole(value))
end

local TEAM_FIELDS = { total = 1, succeeded = -1, failed = -1, cancelled = -1 } -- what each adds to `pending`

local function add_to_batch(batch, field, amount)
  change_batch(batch, field, batch[field] + amount)
  if batch.team == NO_TEAM or amount == 0 or not TEAM_FIELDS[field] then return end
  redis.call('HINCRBY', KEY.team_counts, batch.team .. ':' .. field, whole(amount))
  redis.call('HINCRBY', KEY.team_counts, batch.team .. ':pending', whole(amount * TEAM_FIELDS[field]))
end

local function next_serial() return redis.call('INCR', KEY.batch_serial) end

local function make_batch(name)
  local number = next_serial()
  redis.call('HSET', KEY.batch .. name, 'number', whole(number), 'lane', whole(number))
  redis.call('ZADD', KEY.batches, number, name)
  batches_read[name] = nil
  return read_batch(name)
end

local function pending_in(batch) return batch.total - batch.succeeded - batch.failed - batch.cancelled end

local function awaits_sorting(batch) return redis.call('ZSCORE', KEY.batches_awaiting, batch.name) end

-- Written by hand for the order of its fields, and since cjson would escape each `/`.
local function batch_as_json(batch)
  local state = batch.done == 1 and not awaits_sorting(batch) and 'done'
    or batch.paused == 1 and 'paused' or batch.closed == 1 and 'closed' or 'open'
  local has_team = batch.team ~= NO_TEAM
  return string.format(
    '{"name":%s,"state":"%s","priority":%d,"total":%d,"pending":%d,"succeeded":%d,"failed":%d,"cancelled":%d%s}',
    cjson.encode(has_team and batch.name:sub(#batch.team + 2) or batch.name), state, batch.priority,
    batch.total, pending_in(batch), batch.succeeded, batch.failed, batch.cancelled,
    has_team and ',"team":' .. cjson.encode(batch.team) or ''
  )
end

-- To be called before a task becomes pending.
local function mark_busy(batch)
  if pending_in(batch) > 0 then return end
  redis.call('ZREM', KEY.batches_idle, batch.name)
  change_batch(batch, 'done', 0)
end

-- Redis forgets a dataset with its last batch. What it holds is known from its own files.
local function leave_dataset(batch)
  if batch.dataset == 0 then return end
  local id = whole(batch.dataset)
  redis.call('SREM', KEY.dataset_batches .. id, batch.name)
  if redis.call('EXISTS', KEY.dataset_batches .. id) == 1 then return end
  redis.call('UNLINK', KEY.dataset .. id, KEY.dataset_rows .. id, KEY.dataset_pushes .. id)
  redis.call('SREM', KEY.datasets_due, id)
end

-- A batch with many files of spilled failures takes several calls.
local function forget_batch(name)
  local files = redis.call('LPOP', KEY.batch_spills .. name, TIDY_AT_ONCE)
  if files then redis.call('RPUSH', KEY.unwanted_spills, unpack(files)) end
  if files and #files == TIDY_AT_ONCE then return end
  if read_batch(name) then leave_dataset(read_batch(name)) end
  redis.call('UNLINK', KEY.batch .. name, KEY.batch_queues .. name, KEY.batch_seen .. name)
  redis.call('ZREM', KEY.batches, name)
  redis.call('ZREM', KEY.batches_idle, name)
  batches_read[name] = false
end

-- To be called when a batch may have nothing left to do.
local function note_if_done(batch)
  if pending_in(batch) > 0 or batch.unpacked > 0 or awaits_sorting(batch) then return end
  if redis.call('ZSCORE', KEY.batches_retrying, batch.name) then return end
  if batch.tentative == 1 and batch.total == 0 then return forget_batch(batch.name) end
  redis.call('ZADD', KEY.batches_idle, now, batch.name)
  if batch.closed == 0 or batch.done == 1 then return end
  change_batch(batch, 'done', 1)
  local url, host = unpack(redis.call('HMGET', KEY.batch .. batch.name, 'callback', 'callback_host'))
  if url then
    local id = string.format('batch-%d-%d', now, next_serial())
    queue_callback(id, { url = url, host = host or '', body = batch_as_json(batch) })
  end
end

local function stop_waiting(key, before)
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', '(' .. before, 'LIMIT', 0, TIDY_AT_ONCE)) do
    redis.call('ZREM', key, name)
    if read_batch(name) then note_if_done(read_batch(name)) end
  end
end

-- Batches that waited for their messages to be sorted, or for a retry whose caller has died.
local function release_batches()
  stop_waiting(KEY.batches_awaiting, redis.call('ZRANGE', KEY.all_sealed, 0, 0, 'WITHSCORES')[2] or 'inf')
  stop_waiting(KEY.batches_retrying, whole(now))
end

local function forget_idle_batches()
  local surplus = math.max(
    redis.call('ZCARD', KEY.batches_idle) - args.batches_kept,
    redis.call('ZCOUNT', KEY.batches_idle, '-inf', now - args.batch_ms)
  )
  if surplus <= 0 then return end
  for _, name in ipairs(redis.call('ZRANGE', KEY.batches_idle, 0, math.min(surplus, TIDY_AT_ONCE) - 1)) do
    forget_batch(name)
  end
end
