-- The steps of packing a dataset. datasets.lua says what its hash holds.
--#include batches
--#include records

local RECORDS_AT_ONCE = 1000

local id = args.dataset
local key, lists = KEY.dataset .. id, { samples = KEY.dataset_samples .. id, records = KEY.dataset_records .. id }
local function number(field) return tonumber(redis.call('HGET', key, field)) or 0 end

-- Whether no batch is at work, and whether one has only its last shard to wait for.
local function survey()
  local is_quiet, is_awaited = true, false
  for _, name in ipairs(redis.call('SMEMBERS', KEY.dataset_batches .. id)) do
    local batch = read_batch(name)
    local is_at_work = pending_in(batch) > 0 or awaits_sorting(batch) or redis.call('ZSCORE', KEY.batches_retrying, name)
    is_quiet = is_quiet and not is_at_work
    is_awaited = is_awaited or (not is_at_work and batch.closed == 1 and batch.unpacked > 0)
  end
  return is_quiet, is_awaited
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
  redis.call('HSET', key, 'name', args.name, 'spec', args.spec, 'by_fleet', args.by_fleet and 1 or 0)
  redis.call('HSETNX', key, 'next', whole(args.next))
  note_if_done(batch)
  return 1
end

-- Returns the next shard's number, how many samples and records to pack, and whether all is packed.
function steps.plan()
  local packer = redis.call('HGET', key, 'packer')
  if packer and packer ~= args.worker and (tonumber(redis.call('ZSCORE', KEY.workers, packer)) or 0) > now then return end
  if redis.call('EXISTS', key) == 0 then return end
  local samples, records = redis.call('LLEN', lists.samples), redis.call('LLEN', lists.records)
  local is_quiet, is_awaited = survey()
  local is_due = samples >= args.shard_size or is_awaited or (is_quiet and now - number('added') > args.idle_ms)
  if is_due and samples > 0 then redis.call('HSETNX', key, 'samples', whole(math.min(samples, args.shard_size))) end
  if records > 0 then redis.call('HSETNX', key, 'records', math.min(records, RECORDS_AT_ONCE)) end
  redis.call('HSET', key, 'packer', args.worker)
  return { number('next'), number('samples'), number('records'), is_quiet and samples + records == 0 and 1 or 0 }
end

-- Takes packed entries off a list. Returns nothing if another worker has done so.
function steps.commit()
  local list = lists[args.list]
  if redis.call('LINDEX', list, 0) ~= ARGV[2] or redis.call('HEXISTS', key, args.list) == 0 then return end
  if args.shard and args.shard ~= number('next') then return end
  for task, name in pairs(args.names or {}) do announce_record(task, name) end
  if args.names then trim_announcements() end
  redis.call('LTRIM', list, whole(args.count), -1)
  redis.call('HDEL', key, args.list)
  if args.shard then redis.call('HINCRBY', key, 'next', 1) end
  for name, count in pairs(args.batches) do
    add_to_batch(read_batch(name), 'unpacked', -count)
    note_if_done(read_batch(name))
  end
  return 1
end

-- For a caller who does the packing.
function steps.drop()
  if redis.call('LINDEX', lists.records, 0) == ARGV[2] then redis.call('LTRIM', lists.records, whole(args.count), -1) end
end

-- Returns 1 if all is still packed, in which case no segment from before this call is needed.
function steps.rest()
  if not survey() or redis.call('EXISTS', lists.samples, lists.records) > 0 then return end
  redis.call('SREM', KEY.datasets_due, id)
  redis.call('HDEL', key, 'packer')
  return 1
end

return steps[args.step]()
