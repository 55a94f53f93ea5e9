-- The start of every script: its arguments, which are JSON in ARGV[1], and what nearly all of them
-- use. Unlike the other shared files, its names need no include. keys.py describes the keys.

local args = cjson.decode(ARGV[1])

-- Redis's clock, in milliseconds, so that workers' clocks need not agree.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

-- For a command that wants an integer. Redis 7.2.0 to 7.2.4 would pass 100000000 on as 1e+8.
local function whole(number) return string.format('%d', math.ceil(number)) end

local function state_of(id) return cjson.decode(redis.call('HGET', KEY.states, id)) end
local function save_state(id, state) redis.call('HSET', KEY.states, id, cjson.encode(state)) end

local function hosts_key(lane) return KEY.lanes .. lane .. ':hosts' end
local function ready_key(lane, host) return KEY.lanes .. lane .. ':ready:' .. host end

-- The like of one of this queue's keys in another spider's queue, whose prefix is `lanes`.
local function key_in(lanes, key) return lanes .. key:sub(#KEY.lanes + 1) end

-- Those who listen also poll, so a Redis user who may use no channel loses only a little time.
local function announce(channel, text) redis.pcall('PUBLISH', channel, text) end
local function wake_workers() announce(KEY.wake, '') end
