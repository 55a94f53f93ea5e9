-- Take one step in packing a dataset. shared/datasets.lua says what its hash holds.
--
-- Keys: batches_idle, batches_retrying, dataset, dataset_batches, dataset_gone, dataset_pushes,
--   dataset_records, dataset_rows, dataset_samples, datasets_due, workers, and those of its
--   includes.
-- Arguments:
--   dataset, step             the dataset's id, and which of the `steps` below to take
--   batch, name, spec         for `attach`: the batch that is to write it, and what it is
--   worker, shard_size, idle_ms
--                             for `plan`: who would pack it, and when a shard is due
--   count, names, batches     for `commit_records`: how many, their new names, and their counts by
--                             batch
--   samples                   for `take_samples`
--   push                      for `add_push` and `end_push`, with `batch`
-- Returns: what the step returns.
--
--#include batches: add_to_batch, awaits_sorting, change_batch, leave_dataset, make_batch
--#include batches: note_if_done, pending_in, read_batch
--#include records: announce_record, trim_announcements

local RECORDS_AT_ONCE = 1000

local id = args.dataset
local key, lists = KEY.dataset .. id, { samples = KEY.dataset_samples .. id, records = KEY.dataset_records .. id }
local pushes = KEY.dataset_pushes .. id
local function number(field) return tonumber(redis.call('HGET', key, field)) or 0 end

local function is_at_work(batch)
  return pending_in(batch) > 0 or awaits_sorting(batch) or redis.call('ZSCORE', KEY.batches_retrying, batch.name)
end

-- Whether no batch is at work, and whether one has only its last shard to wait for.
local function survey()
  local is_quiet, is_awaited = true, false
  for _, name in ipairs(redis.call('SMEMBERS', KEY.dataset_batches .. id)) do
    local batch = read_batch(name)
    is_quiet = is_quiet and not is_at_work(batch)
    is_awaited = is_awaited or (not is_at_work(batch) and batch.closed == 1 and batch.unpacked > 0)
  end
  return is_quiet, is_awaited
end

-- The pushes whose batches have nothing else left, each followed by 1 if it was cancelled.
local function ended_pushes()
  local texts, counts, ended = redis.call('HVALS', pushes), {}, {}
  for _, text in ipairs(texts) do
    local name = cjson.decode(text).batch
    counts[name] = (counts[name] or 0) + 1
  end
  for _, text in ipairs(texts) do
    local push = cjson.decode(text)
    local batch = read_batch(push.batch)
    if not is_at_work(batch) and batch.unpacked <= counts[push.batch] then
      table.insert(ended, { text, batch.cancelled_at > push.cancelled_at and 1 or 0 })
    end
  end
  return ended
end

local function count_as_packed(name, count)
  add_to_batch(read_batch(name), 'unpacked', -count)
  note_if_done(read_batch(name))
end

local steps = {}

-- Returns nothing if the batch is busy with something else.
function steps.attach()
  local batch = read_batch(args.batch) or make_batch(args.batch)
  if whole(batch.dataset) ~= id then
    if pending_in(batch) > 0 or batch.unpacked > 0 then return end
    leave_dataset(batch)
    change_batch(batch, 'dataset', tonumber(id))
  end
  redis.call('SADD', KEY.dataset_batches .. id, batch.name)
  redis.call('HSET', key, 'name', args.name, 'spec', args.spec)
  note_if_done(batch)
  return 1
end

-- Returns the fields of broker/datasets.py's PackingPlan, or nothing if another worker is the packer.
function steps.plan()
  local packer = redis.call('HGET', key, 'packer')
  if packer and packer ~= args.worker and (tonumber(redis.call('ZSCORE', KEY.workers, packer)) or 0) > now then return end
  if redis.call('EXISTS', key) == 0 then return end
  local samples, records = redis.call('LLEN', lists.samples), redis.call('LLEN', lists.records)
  local is_quiet, is_awaited = survey()
  local is_due = samples >= args.shard_size or is_awaited or (is_quiet and now - number('added') > args.idle_ms)
  if records > 0 then redis.call('HSETNX', key, 'records', math.min(records, RECORDS_AT_ONCE)) end
  redis.call('HSET', key, 'packer', args.worker)
  return {
    is_due and math.min(samples, args.shard_size) or 0,
    number('records'),
    (is_quiet or is_awaited) and 1 or 0,
    is_quiet and samples + records + redis.call('EXISTS', pushes) == 0 and 1 or 0,
    ended_pushes(),
  }
end

-- Takes packed records off their list, unless another worker has done so.
function steps.commit_records()
  if redis.call('LINDEX', lists.records, 0) ~= ARGV[2] or redis.call('HDEL', key, 'records') == 0 then return end
  for task, name in pairs(args.names) do announce_record(task, name) end
  trim_announcements()
  redis.call('LTRIM', lists.records, whole(args.count), -1)
  for name, count in pairs(args.batches) do count_as_packed(name, count) end
end

-- Takes samples off their list, whose entries follow in ARGV. They are at or near its head.
function steps.take_samples()
  for index, sample in ipairs(args.samples) do
    if redis.call('LREM', lists.samples, 1, ARGV[index + 1]) == 1 then
      if sample.row then redis.call('HDEL', KEY.dataset_rows .. id, sample.row) end
      count_as_packed(sample.batch, 1)
    end
  end
end

-- A push has queued all its rows. Its batch is not done until the packer has ended it.
function steps.add_push()
  local batch = read_batch(args.batch)
  if not batch then return end
  if redis.call('HSETNX', pushes, args.push, ARGV[2]) == 1 then add_to_batch(batch, 'unpacked', 1) end
  redis.call('ZREM', KEY.batches_idle, batch.name)
  redis.call('SADD', KEY.datasets_due, id)
end

function steps.end_push()
  redis.call('UNLINK', KEY.dataset_gone .. args.push)
  if redis.call('HDEL', pushes, args.push) == 1 then count_as_packed(args.batch, 1) end
end

-- Returns 1 if all is still packed, in which case no segment from before this call is needed.
function steps.rest()
  if not survey() or redis.call('EXISTS', lists.samples, lists.records, pushes) > 0 then return end
  redis.call('SREM', KEY.datasets_due, id)
  redis.call('HDEL', key, 'packer')
  return 1
end

return steps[args.step]()
