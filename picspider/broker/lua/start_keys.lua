-- Messages that are not sorted yet. Closing a batch seals the start keys: each is renamed, which
-- tells the messages accepted until then from later ones, however many there are.

local function length_of(key)
  local command = ({ list = 'LLEN', set = 'SCARD', zset = 'ZCARD' })[redis.call('TYPE', key).ok]
  return command and redis.call(command, key) or 0
end

-- The keys that hold them, oldest first, each with the number of its seal.
local function unsorted_sources()
  local sources = {}
  for _, seal in ipairs(redis.call('LRANGE', KEY.seals, 0, -1)) do
    table.insert(sources, { key = KEY.sealed .. seal, seal = tonumber(seal) })
  end
  table.insert(sources, { key = KEY.start })
  return sources
end

local function count_unsorted()
  local count = 0
  for _, source in ipairs(unsorted_sources()) do count = count + length_of(source.key) end
  return count
end

local function seal_start_key(queue, seal)
  if length_of(queue.start) == 0 then return end
  local sealed = key_in(queue.lanes, KEY.sealed) .. seal
  redis.call('RENAME', queue.start, sealed)
  redis.call('RPUSH', key_in(queue.lanes, KEY.seals), seal)
  redis.call('ZADD', KEY.all_sealed, seal, sealed)
  announce(key_in(queue.lanes, KEY.wake), '')
end

local function drop_seal(source)
  redis.call('LREM', KEY.seals, 1, source.seal)
  redis.call('ZREM', KEY.all_sealed, source.key)
end
