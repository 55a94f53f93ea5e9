-- The start of every script: its arguments, and the moves that scripts share. keys.py has the keys.

local args = cjson.decode(ARGV[1])

-- Redis's clock, in milliseconds, so that workers' clocks need not agree.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

-- For a command that wants an integer. Redis 7.2.0 to 7.2.4 would pass 100000000 on as 1e+8.
local function whole(number) return string.format('%d', math.ceil(number)) end

local function hosts_key(lane) return KEY.lanes .. lane .. ':hosts' end
local function ready_key(lane, host) return KEY.lanes .. lane .. ':ready:' .. host end

local function state_of(id) return cjson.decode(redis.call('HGET', KEY.states, id)) end
local function save_state(id, state) redis.call('HSET', KEY.states, id, cjson.encode(state)) end

local function lane_of(state)
  if state.group then return 'suspects:' .. state.group end
  return state.fast and 'fast' or 'backlog'
end

-- `push` is RPUSH for the back of its host's line, and LPUSH for the front.
local function make_ready(id, state, push)
  local lane = lane_of(state)
  if redis.call(push, ready_key(lane, state.host), id) == 1 then
    redis.call('ZADD', hosts_key(lane), 'NX', now, state.host)
  end
  if state.group then redis.call('ZADD', KEY.suspect_groups, state.group, state.group) end
end

-- For a task that has had its turn before.
local function make_ready_again(id, state) make_ready(id, state, state.last and 'RPUSH' or 'LPUSH') end

local function add_task(id, message, state)
  if redis.call('HEXISTS', KEY.states, id) == 0 then
    state.queued = math.floor(now)
    redis.call('HSET', KEY.messages, id, message)
    make_ready(id, state, 'RPUSH')
    save_state(id, state)
  end
end

-- Those who listen also poll, so a Redis user who may use no channel loses only a little time.
local function announce(channel, text) redis.pcall('PUBLISH', channel, text) end
local function wake_workers() announce(KEY.wake, '') end

local function start_key_length()
  local command = { list = 'LLEN', set = 'SCARD', zset = 'ZCARD' }
  local count = command[redis.call('TYPE', KEY.start).ok]
  return count and redis.call(count, KEY.start) or 0
end

