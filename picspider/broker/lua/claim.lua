-- Hand a worker the tasks that can start now, across hosts in turn, under its lease.

local PROMOTE_AT_ONCE = 1000
-- A claim that comes this late for a host's turn does not push the following turns back.
local RATE_SLACK_MS = 20

local held = held_key(args.worker)
local tickets = {} -- id, state, message, id, state, message, ...
local next_turn = now + 1000

local function hand_out(ids)
  local states = redis.call('HMGET', STATES, unpack(ids))
  local messages = redis.call('HMGET', MESSAGES, unpack(ids))
  redis.call('SADD', held, unpack(ids))
  for index, id in ipairs(ids) do
    table.insert(tickets, id)
    table.insert(tickets, states[index])
    table.insert(tickets, messages[index])
  end
end

local function promote_waiting_tasks()
  local ids = redis.call('ZRANGEBYSCORE', DELAYED, '-inf', now, 'LIMIT', 0, PROMOTE_AT_ONCE)
  if #ids > 0 then redis.call('ZREM', DELAYED, unpack(ids)) end
  for _, id in ipairs(args.unpark and redis.call('LPOP', PARKED, PROMOTE_AT_ONCE) or {}) do
    table.insert(ids, id)
  end
  for index = #ids, 1, -1 do make_ready(ids[index], state_of(ids[index]), 'LPUSH') end
  local first = redis.call('ZRANGE', DELAYED, 0, 0, 'WITHSCORES')[2]
  if first then next_turn = math.min(next_turn, tonumber(first)) end
end

-- The key that counts a host's requests for the whole fleet, and the milliseconds between them.
local function rate_of(host)
  local hostname = host:gsub(':%d+$', '')
  for _, rate in ipairs(args.rates) do
    if hostname:find(rate.pattern) or host:find(rate.pattern) then
      return 'picspider:rate:' .. (rate.name or host), rate.interval
    end
  end
end

-- Take up to `wanted` of a host's tasks. Returns how many, and the time of its next turn.
local function serve_host(lane, host, wanted)
  local paused_until = tonumber(redis.call('GET', pause_key(host))) or 0
  if paused_until > now then return 0, paused_until end
  local rate_key, interval = rate_of(host)
  local turn = now
  if rate_key then
    turn = math.max(tonumber(redis.call('GET', rate_key)) or now, now - RATE_SLACK_MS)
    if turn > now then return 0, turn end
    wanted = math.min(wanted, math.floor((now - turn) / interval) + 1)
  end
  local ids = redis.call('LPOP', ready_key(lane, host), math.min(wanted, 1000))
  hand_out(ids)
  if rate_key then
    turn = turn + #ids * interval
    redis.call('SET', rate_key, turn, 'PX', math.ceil(math.max(turn - now, 0)) + 1000)
  end
  return #ids, math.max(turn, now)
end

-- `busy` counts the worker's downloads by host. Returns how many tasks were taken.
local function serve_lane(lane, room, busy)
  local hosts, taken = hosts_key(lane), 0
  while taken < room do
    local before = taken
    local wanted_hosts = room - taken + args.full_hosts
    local due = redis.call('ZRANGEBYSCORE', hosts, '-inf', now, 'LIMIT', 0, wanted_hosts)
    local moved_on = false
    for index, host in ipairs(due) do
      local share = math.ceil((room - taken) / (#due - index + 1))
      local wanted = math.min(share, args.per_host - (busy[host] or 0))
      if wanted > 0 then
        local count, turn = serve_host(lane, host, wanted)
        taken, busy[host] = taken + count, (busy[host] or 0) + count
        if lane == 'fast' then args.busy[host] = (args.busy[host] or 0) + count end
        if redis.call('EXISTS', ready_key(lane, host)) == 1 then
          redis.call('ZADD', hosts, turn, host)
          moved_on = moved_on or turn > now
        else
          redis.call('ZREM', hosts, host)
        end
      end
    end
    if taken == before and not moved_on then break end
  end
  if taken < room then
    local first = redis.call('ZRANGEBYSCORE', hosts, now + 0.001, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if first[2] then next_turn = math.min(next_turn, tonumber(first[2])) end
  end
  return taken
end

-- One worker at a time gives up its backlog to try the suspects, so the rest keep their pace.
local function has_suspect_duty()
  if redis.call('EXISTS', SUSPECTS) == 0 then return false end
  local duty = prefix .. 'suspect_duty'
  local holder = redis.call('GET', duty)
  if holder and holder ~= args.worker and redis.call('ZSCORE', WORKERS, holder) then return false end
  redis.call('SET', duty, args.worker, 'PX', args.lease_ms)
  return true
end

redis.call('ZADD', WORKERS, now + args.lease_ms, args.worker)
promote_waiting_tasks()

local backlog_room = args.backlog_room - serve_lane('fast', args.fast_room, args.busy_fast)
if backlog_room > 0 then
  if not has_suspect_duty() then
    serve_lane('backlog', backlog_room, args.busy)
  elseif not args.holds_backlog then
    hand_out({ redis.call('LPOP', SUSPECTS) })
  end
end

return {
  tickets,
  math.ceil(math.max(next_turn - now, 0)),
  start_key_length(),
  redis.call('HLEN', STATES),
}
