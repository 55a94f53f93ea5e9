-- Show a sorter the oldest unsorted messages, and leave them in Redis.
--
-- Callers may push at either end of the start key at any time. So its first messages are sealed
-- before they are shown, and only a sorter can then change what comes first.
--
-- Keys: messages, seals, sorting_duty, start, states, and those of its includes.
-- Arguments:
--   count       how many at most
--   worker      who sorts, so that no other repeats its work
--   lookahead   how many sorted tasks the queue may have
--   up_to_seal  the last seal to show, for one who sorts only what a close has sealed
-- Returns: nothing if there are none for it. Else their seal, the messages and, if they are format
--   1's tasks, their ids.
--
--#include batches: next_serial, release_batches
--#include start_keys: STEP_BYTES, drop_seal, source_with, unsorted_sources

local AT_ONCE = 8
-- For this long at most, other workers do not repeat a worker's work on the same messages.
local DUTY_MS = 1000

local messages, ids, bytes = {}, {}, 0

local function room_for(most) return bytes < STEP_BYTES and math.min(most - #messages, AT_ONCE) or 0 end

local function show(message)
  messages[#messages + 1], bytes = message, bytes + #message
end

-- Format 1 had no batches, and kept every task that nobody waits for in this one lane.
local function show_backlog()
  for _, host in ipairs(redis.call('ZRANGE', hosts_key('backlog'), 0, args.count - 1)) do
    local line = redis.call('LRANGE', ready_key('backlog', host), 0, args.count - 1)
    if #line == 0 then redis.call('ZREM', hosts_key('backlog'), host) end
    for _, id in ipairs(line) do
      if room_for(args.count) == 0 then return end
      ids[#ids + 1] = id
      show(redis.call('HGET', KEY.messages, id))
    end
  end
end

local function show_sealed(key)
  local kind, is_shown = redis.call('TYPE', key).ok, {}
  while room_for(args.count) > 0 do
    local first, count = #messages, room_for(args.count)
    local found = kind == 'list' and redis.call('LRANGE', key, first, first + count - 1)
      or kind == 'zset' and redis.call('ZRANGE', key, first, first + count - 1, 'REV')
      or kind == 'set' and redis.call('SRANDMEMBER', key, count) or {}
    for _, message in ipairs(found) do
      if kind ~= 'set' or not is_shown[message] then show(message) end
      is_shown[message] = true
    end
    if #messages == first then return end
  end
end

local function seal_and_show_first(most)
  local pop = ({ list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX' })[redis.call('TYPE', KEY.start).ok]
  if not pop or most <= 0 then return end
  -- It is listed first, because a script that fails is not undone.
  local seal = next_serial()
  redis.call('RPUSH', KEY.seals, whole(seal))
  while room_for(most) > 0 do
    local first, popped = #messages, redis.call(pop, KEY.start, whole(room_for(most))) or {}
    if #popped == 0 then break end
    for index = 1, #popped, pop == 'ZPOPMAX' and 2 or 1 do show(popped[index]) end
    redis.call('RPUSH', source_with(seal).key, unpack(messages, first + 1))
  end
  return seal
end

local function show_oldest()
  show_backlog()
  if #messages > 0 then return 0 end
  for _, source in ipairs(unsorted_sources()) do
    if args.up_to_seal and not (source.seal and source.seal <= args.up_to_seal) then return end
    if not source.seal then
      local room = args.lookahead and args.lookahead - redis.call('HLEN', KEY.states) or args.count
      return seal_and_show_first(math.min(room, args.count))
    end
    show_sealed(source.key)
    if #messages > 0 then return source.seal end
    drop_seal(source)
  end
end

if args.worker and (redis.call('GET', KEY.sorting_duty) or args.worker) ~= args.worker then return end
local seal = show_oldest()
if not seal then return release_batches() end
if args.worker then redis.call('SET', KEY.sorting_duty, args.worker, 'PX', DUTY_MS) end
return { seal, messages, ids }
