-- The start of every step: its arguments, the queue's keys and the moves that steps share.

local args = cjson.decode(ARGV[1])
local prefix = args.prefix

-- Redis's clock, in milliseconds, so that workers' clocks need not agree.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local MESSAGES = prefix .. 'messages' -- hash: task id -> the message as it was sent
local STATES = prefix .. 'states' -- hash: task id -> JSON, the `State` of tickets.py
local DELAYED = prefix .. 'delayed' -- sorted set: task id by the time it is due
local PARKED = prefix .. 'parked' -- list: task ids that wait for a proxy to return
local SUSPECTS = prefix .. 'suspects' -- list: task ids that must run alone
local WORKERS = prefix .. 'workers' -- sorted set: worker id by the end of its lease
local REPORTS = prefix .. 'reports' -- hash: worker id -> JSON, what it last said of itself
local FAILED = prefix .. 'failed' -- stream: failed tasks, whole
local FAILED_HOSTS = prefix .. 'failed_hosts' -- sorted set: "reason host" by its count in FAILED
local FAILED_REASONS = prefix .. 'failed_reasons' -- sorted set: reason by its count in FAILED

-- Sorted set: the hosts that have ready tasks, by the time of their next turn.
local function hosts_key(lane) return prefix .. lane .. ':hosts' end
-- List: one host's ready task ids.
local function ready_key(lane, host) return prefix .. lane .. ':ready:' .. host end
-- Set: the task ids that a worker holds.
local function held_key(worker) return prefix .. 'held:' .. worker end
-- The time before which a host is left alone. Shared by the spiders, since they share the host.
local function pause_key(host) return 'picspider:pause:' .. host end

-- `push` is RPUSH for a new task, and LPUSH for one that has already waited its turn.
local function make_ready(id, state, push)
  local lane = state.fast and 'fast' or 'backlog'
  if redis.call(push, ready_key(lane, state.host), id) == 1 then
    redis.call('ZADD', hosts_key(lane), 'NX', now, state.host)
  end
end

local function add_task(id, message, state)
  if redis.call('HSETNX', STATES, id, cjson.encode(state)) == 1 then
    redis.call('HSET', MESSAGES, id, message)
    make_ready(id, state, 'RPUSH')
  end
end

local function state_of(id) return cjson.decode(redis.call('HGET', STATES, id)) end

local function wake_workers() redis.call('PUBLISH', prefix .. 'wake', '') end

local function start_key_length()
  local command = { list = 'LLEN', set = 'SCARD', zset = 'ZCARD' }
  local count = command[redis.call('TYPE', args.start_key).ok]
  return count and redis.call(count, args.start_key) or 0
end

local function count_failure(reason, host, change)
  for key, member in pairs({ [FAILED_HOSTS] = reason .. ' ' .. host, [FAILED_REASONS] = reason }) do
    if tonumber(redis.call('ZINCRBY', key, change, member)) <= 0 then
      redis.call('ZREM', key, member)
    end
  end
end

-- An entry's fields start with the reason and the host; see finish.lua.
local function forget_failure(entry)
  redis.call('XDEL', FAILED, entry[1])
  count_failure(entry[2][2], entry[2][4], -1)
end

