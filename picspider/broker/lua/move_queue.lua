-- Move a queue from the prefix that formats 1 and 2 gave it to its present one. This happens once,
-- and all in one step.
--
-- Keys: all_sealed, batch, batch_queues, batch_seen, batch_spills, batches, galleries, gallery,
--   lanes, moved.
-- Arguments:
--   former  that prefix. The keys under it follow in ARGV
-- Returns: nothing.

-- A bucket, a batch or a `reply_to` may have made a key with the name of one of the queue's.
local SHARED = {
  { stem = KEY.gallery, kind = 'list', names = KEY.galleries },
  { stem = KEY.batch, kind = 'hash', names = KEY.batches },
  { stem = KEY.batch_queues, kind = 'set', names = KEY.batches },
  { stem = KEY.batch_spills, kind = 'list', names = KEY.batches },
  { stem = KEY.batch_seen, kind = 'hash', names = KEY.batches },
}

local function belongs_to_queue(key)
  local kind = redis.call('TYPE', key).ok
  -- No list of a queue expires, and its only strings are duties that any worker takes up again.
  if kind == 'none' or kind == 'string' or (kind == 'list' and redis.call('PTTL', key) > 0) then return false end
  for _, shared in ipairs(SHARED) do
    local has_stem = kind == shared.kind and key:sub(1, #shared.stem) == shared.stem
    if has_stem and redis.call('ZSCORE', shared.names, key:sub(#shared.stem + 1)) then return false end
  end
  return true
end

if redis.call('EXISTS', KEY.moved) == 1 then return end

for index = 2, #ARGV do
  local key = ARGV[index]
  if belongs_to_queue(key) then
    local new_key = KEY.lanes .. key:sub(#args.former + 1)
    redis.call('RENAME', key, new_key)
    local seal = redis.call('ZSCORE', KEY.all_sealed, key)
    if seal then
      redis.call('ZREM', KEY.all_sealed, key)
      redis.call('ZADD', KEY.all_sealed, seal, new_key)
    end
  end
end

for _, batch in ipairs(#ARGV > 1 and redis.call('ZRANGE', KEY.batches, 0, -1) or {}) do
  if redis.pcall('SREM', KEY.batch_queues .. batch, args.former) == 1 then
    redis.call('SADD', KEY.batch_queues .. batch, KEY.lanes)
  end
end

redis.call('SET', KEY.moved, 1)
