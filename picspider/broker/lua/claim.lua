-- Hand a worker the tasks that can start now, across hosts in turn, under its lease.
--#include health
--#include suspects

local AT_ONCE = 1000
-- A claim that comes this late for a host's turn does not push the following turns back.
local RATE_SLACK_MS = 20
-- A host that is held back is looked at this often, since an answer may free it at any time.
local LOOK_AGAIN_MS = 1000
-- Probes are spaced so that, when each hangs until its time-out, a slot is still free for the next.
local PROBE_MS, LATER_PROBE_MS, LATER_AFTER_MS = 1000, 2000, 10000
local PROBES_OF_A_STRANGER = 4
-- Multiples of this fall evenly over a backlog, however many there are.
local GOLDEN_SHARE = 0.6180339887
local DRAWS = 8

local held = KEY.held .. args.worker
local tickets = {} -- id, state, message, id, state, message, ...
local next_turn = now + 1000

-- A notice goes to the worker in the task's state, and is not stored.
local function hand_out(ids, notice)
  local states = redis.call('HMGET', KEY.states, unpack(ids))
  local messages = redis.call('HMGET', KEY.messages, unpack(ids))
  redis.call('SADD', held, unpack(ids))
  for index, id in ipairs(ids) do
    local state = states[index]
    if notice then
      state = cjson.decode(state)
      state.notice = notice
      state = cjson.encode(state)
    end
    table.insert(tickets, id)
    table.insert(tickets, state)
    table.insert(tickets, messages[index])
  end
  return #ids
end

local function promote_waiting_tasks()
  local ids = redis.call('ZRANGEBYSCORE', KEY.delayed, '-inf', now, 'LIMIT', 0, AT_ONCE)
  if #ids > 0 then redis.call('ZREM', KEY.delayed, unpack(ids)) end
  for _, id in ipairs(args.unpark and redis.call('LPOP', KEY.parked, AT_ONCE) or {}) do
    table.insert(ids, id)
  end
  for index = #ids, 1, -1 do make_ready_again(ids[index], state_of(ids[index])) end
  local first = redis.call('ZRANGE', KEY.delayed, 0, 0, 'WITHSCORES')[2]
  if first then next_turn = math.min(next_turn, tonumber(first)) end
end

-- The key that counts a host's requests for the whole fleet, and the milliseconds between them.
local function rate_of(host)
  if host == '' then return end -- A `data:` picture, or a bad message, which asks no site.
  local hostname = host:gsub(':%d+$', '')
  for _, rate in ipairs(args.rates) do
    if hostname:find(rate.pattern) or host:find(rate.pattern) then
      return KEY.rate .. (rate.name or host), rate.interval
    end
  end
end

-- Takes tasks from all over a backlog, and untried ones if it can, since bad URLs come in runs.
local function pop_spread(ready, health, wanted)
  local ids, length = {}, redis.call('LLEN', ready)
  while #ids < wanted and length > 0 do
    local place, id
    for _ = 1, DRAWS do
      health.probes = health.probes + 1
      place = whole(math.floor(health.probes * GOLDEN_SHARE % 1 * length))
      id = redis.call('LINDEX', ready, place)
      if not state_of(id).started then break end
    end
    redis.call('LSET', ready, place, redis.call('LINDEX', ready, 0))
    redis.call('LPOP', ready)
    ids[#ids + 1], length = id, length - 1
  end
  return ids
end

-- Sends the head of a backlog to the back, to get past a run of bad URLs.
local function skip_ahead(ready, host, health)
  local count = math.min(math.floor(redis.call('LLEN', ready) * (1 - GOLDEN_SHARE)), AT_ONCE)
  if count > 0 then redis.call('RPUSH', ready, unpack(redis.call('LPOP', ready, count))) end
  health.skip = nil
  update_health(host, health)
end

-- Hands out, to be failed untried, the first tasks that were queued before their host was given up.
local function serve_given_up(ready, health, wanted)
  local count = 0
  for _, id in ipairs(redis.call('LRANGE', ready, 0, wanted - 1)) do
    local state = state_of(id)
    if state.spared or (state.queued or 0) >= health.dead_before then break end
    count = count + 1
  end
  return count > 0 and hand_out(redis.call('LPOP', ready, count), {
    kind = 'given_up', reason = health.reason, detail = health.detail,
    http_code = health.http_code, proxied = health.proxied, seconds = (now - health.since) / 1000,
  })
end

-- How many requests fit, one an interval from `turn` on; and where that count starts.
local function turns_due(turn, interval)
  turn = math.max(turn, now - RATE_SLACK_MS)
  return turn > now and 0 or math.floor((now - turn) / interval) + 1, turn
end

-- Take what a host's trouble allows, and set the time of the next.
local function serve_in_trouble(ready, host, health, wanted)
  local ids
  local is_spread = health.state == 'down' or refuses_most(health)
  if health.state == 'down' then
    ids = pop_spread(ready, health, math.min(wanted, health.patient and 1 or PROBES_OF_A_STRANGER))
    local is_later = health.patient and now - health.since > LATER_AFTER_MS
    health.next_turn = now + (is_later and LATER_PROBE_MS or PROBE_MS)
  else
    local due, turn = turns_due(health.next_turn, health.interval)
    wanted = math.min(wanted, due)
    ids = is_spread and pop_spread(ready, health, wanted) or redis.call('LPOP', ready, wanted)
    health.next_turn = turn + #ids * health.interval
  end
  update_health(host, health)
  return hand_out(ids, is_spread and { kind = 'probe' })
end

-- Take up to `wanted` of a host's tasks. Returns how many, and the time of its next turn.
local function serve_host(lane, host, health, wanted)
  local ready, in_trouble = ready_key(lane, host), health and health.state
  if lane == 'fast' then
    if health and (health.asked_until or 0) > now then
      local seconds = (health.asked_until - now) / 1000
      local notice = { kind = 'retry_after', http_code = health.http_code, seconds = seconds }
      return hand_out(redis.call('LPOP', ready, wanted), notice), now
    end
    in_trouble = false
  else
    local count = in_trouble and (health.dead_until or 0) > now and serve_given_up(ready, health, wanted)
    if count then return count, now end
    local turn = tonumber(redis.call('GET', KEY.pause .. host)) or 0
    if in_trouble then turn = math.max(turn, health.next_turn) end
    if turn > now then return 0, math.min(turn, now + LOOK_AGAIN_MS) end
    if health and health.skip and health.state ~= 'down' then skip_ahead(ready, host, health) end
  end

  local rate_key, interval = rate_of(host)
  local turn = now
  if rate_key then
    local due
    due, turn = turns_due(tonumber(redis.call('GET', rate_key)) or now, interval)
    if due == 0 then return 0, turn end
    wanted = math.min(wanted, due)
  end
  local count = in_trouble and serve_in_trouble(ready, host, health, wanted)
    or hand_out(redis.call('LPOP', ready, wanted))
  if rate_key then
    turn = turn + count * interval
    redis.call('SET', rate_key, turn, 'PX', whole(math.max(turn - now, 0) + 1000))
  end
  return count, math.max(turn, now)
end

-- Keeps the lists of a lane's hosts, and of those that are waited for, true of one host.
local function refile_host(lane, host, health, turn)
  local left = redis.call('LLEN', ready_key(lane, host))
  if left > 0 then
    redis.call('ZADD', hosts_key(lane), turn, host)
  else
    redis.call('ZREM', hosts_key(lane), host)
  end
  if health and health.state and lane ~= 'fast' then
    if left > 0 or (health.patient and health.state == 'down') then
      redis.call('ZADD', KEY.waiting, left, host)
    else
      redis.call('ZREM', KEY.waiting, host)
    end
  end
  return left
end

-- `busy` counts the worker's downloads by host. Returns how many tasks were taken.
local function serve_lane(lane, room, busy, per_host)
  local hosts, taken, full_hosts = hosts_key(lane), 0, 0
  per_host = per_host or args.per_host
  for _, count in pairs(busy) do full_hosts = full_hosts + (count >= per_host and 1 or 0) end
  while taken < room do
    local before = taken
    local wanted_hosts = room - taken + full_hosts
    local due = redis.call('ZRANGEBYSCORE', hosts, '-inf', now, 'LIMIT', 0, wanted_hosts)
    local moved_on = false
    for index, host in ipairs(due) do
      local share = math.ceil((room - taken) / (#due - index + 1))
      local wanted = math.min(share, per_host - (busy[host] or 0), AT_ONCE)
      if wanted > 0 then
        local health = read_health(host)
        local count, turn = serve_host(lane, host, health, wanted)
        taken, busy[host] = taken + count, (busy[host] or 0) + count
        if lane == 'fast' then args.busy[host] = (args.busy[host] or 0) + count end
        moved_on = refile_host(lane, host, health, turn) > 0 and turn > now or moved_on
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

-- Each host gets an equal share of the worker's slots before any gets more. Hosts that hang would
-- otherwise come to hold them all, since they never give one back.
local function serve_backlog(room)
  local equal_share = math.ceil(args.slots / (redis.call('ZCARD', hosts_key('backlog')) + 1))
  if equal_share < args.per_host then room = room - serve_lane('backlog', room, args.busy, equal_share) end
  if room > 0 then serve_lane('backlog', room, args.busy) end
end

-- Whether a suspect's turn has come. Those whose host is held back go to wait with its other
-- tasks, since a worker would stand idle for them.
local function has_suspects_due(lane)
  local any = false
  for _, host in ipairs(redis.call('ZRANGEBYSCORE', hosts_key(lane), '-inf', now)) do
    local health = read_health(host)
    if (health and health.state) or redis.call('EXISTS', KEY.pause .. host) == 1 then
      for _, id in ipairs(redis.call('LRANGE', ready_key(lane, host), 0, -1)) do
        local state = state_of(id)
        state.group = nil
        save_state(id, state)
        make_ready(id, state, 'LPUSH')
      end
      redis.call('DEL', ready_key(lane, host))
      redis.call('ZREM', hosts_key(lane), host)
    else
      any = true
    end
  end
  return any
end

-- One worker at a time gives up its backlog to try the suspects, so the rest keep their pace.
local function takes_suspect_duty()
  local holder = redis.call('GET', KEY.suspect_duty)
  if holder and holder ~= args.worker and redis.call('ZSCORE', KEY.workers, holder) then return false end
  return redis.call('SET', KEY.suspect_duty, args.worker, 'PX', whole(args.lease_ms))
end

-- Returns true if the worker is to take nothing else.
local function serve_suspects(room)
  if args.group > 0 then
    serve_lane('suspects:' .. args.group, math.min(room, args.group - args.suspects), args.busy)
    return true
  end
  local unsorted = redis.call('LPOP', KEY.suspects, AT_ONCE)
  if unsorted then file_suspects(unsorted) end
  for _, group in ipairs(redis.call('ZRANGE', KEY.suspect_groups, 0, -1)) do
    local lane = 'suspects:' .. group
    if redis.call('EXISTS', hosts_key(lane)) == 0 then
      redis.call('ZREM', KEY.suspect_groups, group)
    elseif has_suspects_due(lane) and takes_suspect_duty() then
      if args.holds_backlog or serve_lane(lane, math.min(room, tonumber(group)), args.busy) > 0 then
        return true
      end
    end
  end
  return false
end

redis.call('ZADD', KEY.workers, now + args.lease_ms, args.worker)
note_answers()
promote_waiting_tasks()

local backlog_room = args.backlog_room - serve_lane('fast', args.fast_room, args.busy_fast)
if backlog_room > 0 and not serve_suspects(backlog_room) then serve_backlog(backlog_room) end

return {
  tickets,
  math.ceil(math.max(next_turn - now, 0)),
  start_key_length(),
  redis.call('HLEN', KEY.states),
}
