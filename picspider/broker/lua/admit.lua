-- Sort messages from the start key by batch and host, fixing each one's id and date.
-- Returns how many.
--#include adding
--#include start_keys

-- Redis serves nobody else during a script, so this one is bounded in bytes as well as in messages.
local MAX_BYTES = 2 * 1024 * 1024
local NEWCOMERS = 100

local admitted, bytes = 0, 0

local function new_id() return id_from(args.seed .. clock[1] .. clock[2] .. ':' .. admitted) end

local function admit(message, seal)
  -- One byte over the limit is enough for the worker to refuse it.
  if #message > args.max_bytes then message = message:sub(1, args.max_bytes + 1) end
  admitted, bytes = admitted + 1, bytes + #message
  local host, batch = guess(message)
  add_task(new_id(), message, { host = host, batch = batch, date = args.date }, seal)
end

local function admit_from(source, room)
  local key, kind = source.key, redis.call('TYPE', source.key).ok
  local pop = ({ list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX' })[kind]
  while pop and admitted < room and bytes < MAX_BYTES do
    local message, score = redis.call(pop, key), nil
    if kind == 'zset' then message, score = unpack(message) end
    if not message then break end
    local added, failure = pcall(admit, message, source.seal)
    if not added then
      if kind == 'zset' then redis.call('ZADD', key, score, message) end
      if kind ~= 'zset' then redis.call(kind == 'list' and 'LPUSH' or 'SADD', key, message) end
      error(failure)
    end
  end
  if source.seal and length_of(key) == 0 then drop_seal(source) end
end

-- A small batch at the end of a long list need not wait until all before it are sorted.
local function admit_newcomers(source)
  local length = redis.call('TYPE', source.key).ok == 'list' and redis.call('LLEN', source.key) or 0
  local function batch_at(place)
    local message = redis.call('LINDEX', source.key, place)
    if not message or #message > MAX_BYTES / NEWCOMERS then return end
    return select(2, guess(message))
  end
  local name = length > 0 and batch_at(-1)
  if not name or (read_batch(name) and pending_in(read_batch(name)) > 0) then return end
  if batch_at(-NEWCOMERS - 1) == name then return end
  local count = 1
  while count < NEWCOMERS and batch_at(-count - 1) == name do count = count + 1 end
  for _, message in ipairs(redis.call('LRANGE', source.key, -count, -1)) do
    admit(message, source.seal)
    redis.call('LREM', source.key, -1, message)
  end
end

-- Format 1 had no batches, and kept every task that nobody waits for in this one lane.
local function adopt_backlog()
  local lane = 'backlog'
  for _, host in ipairs(redis.call('ZRANGE', hosts_key(lane), 0, args.count - 1)) do
    while admitted < args.count and bytes < MAX_BYTES do
      local id = redis.call('LINDEX', ready_key(lane, host), 0)
      if not id then redis.call('ZREM', hosts_key(lane), host) break end
      local state, message = state_of(id), redis.call('HGET', KEY.messages, id)
      admitted, bytes, state.batch = admitted + 1, bytes + #message, select(2, guess(message))
      join_batch(state, 0)
      save_state(id, state)
      make_ready(id, state, 'RPUSH')
      redis.call('LPOP', ready_key(lane, host))
    end
  end
end

adopt_backlog()
local sources = unsorted_sources()
local room = args.count
if args.lookahead then room = math.min(room, args.lookahead - redis.call('HLEN', KEY.states)) end
for _, source in ipairs(sources) do
  admit_from(source, source.seal and args.count or args.sealed_only and 0 or room)
  if admitted >= args.count then break end
end
if admitted >= args.count then
  for index = math.max(#sources - 1, 1), #sources do admit_newcomers(sources[index]) end
end
release_batches()
if admitted > 0 then wake_workers() end
return admitted
