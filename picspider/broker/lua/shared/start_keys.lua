-- Messages that are not sorted yet. Closing a batch seals the start keys: each is renamed, which
-- tells the messages accepted until then from later ones, however many there are. Sorting seals
-- the first few messages of a start key in the same way.

-- Redis serves nobody else during a script, so sorting is bounded in bytes as well as in messages.
local STEP_BYTES = 2 * 1024 * 1024
-- The most messages at a list's end that are sorted out of turn.
local NEWCOMERS = 100

local function length_of(key)
  local command = ({ list = 'LLEN', set = 'SCARD', zset = 'ZCARD' })[redis.call('TYPE', key).ok]
  return command and redis.call(command, key) or 0
end

-- The key with this seal, where 0 stands for the start key itself.
local function source_with(seal)
  return seal > 0 and { key = KEY.sealed .. whole(seal), seal = seal } or { key = KEY.start }
end

-- The keys that hold them, oldest first, each with the number of its seal.
local function unsorted_sources()
  local sources = {}
  for index, seal in ipairs(redis.call('LRANGE', KEY.seals, 0, -1)) do sources[index] = source_with(tonumber(seal)) end
  table.insert(sources, source_with(0))
  return sources
end

-- False if the key is no list, has no such place, or has a message there too large for a newcomer.
local function small_message_at(key, place)
  local message = redis.call('TYPE', key).ok == 'list' and redis.call('LINDEX', key, place)
  return message and #message <= STEP_BYTES / NEWCOMERS and message
end

local function count_unsorted()
  local count = 0
  for _, source in ipairs(unsorted_sources()) do count = count + length_of(source.key) end
  return count
end

-- Batches that are closed now wait until all of the queue's seals are sorted.
local function seal_start_key(queue, seal)
  local seals, sealed = key_in(queue.lanes, KEY.seals), key_in(queue.lanes, KEY.sealed)
  -- A sorter's own seal is always the first. Until now no batch had to wait for it.
  local first = redis.call('LINDEX', seals, 0)
  if first then redis.call('ZADD', KEY.all_sealed, first, sealed .. first) end
  if length_of(queue.start) == 0 then return end
  redis.call('RENAME', queue.start, sealed .. whole(seal))
  redis.call('RPUSH', seals, whole(seal))
  redis.call('ZADD', KEY.all_sealed, seal, sealed .. whole(seal))
  announce(key_in(queue.lanes, KEY.wake), '')
end

local function drop_seal(source)
  redis.call('LREM', KEY.seals, 1, whole(source.seal))
  redis.call('ZREM', KEY.all_sealed, source.key)
end
