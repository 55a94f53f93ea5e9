-- Taking one host's tasks from a lane, as its health and its rate allow.
--
--#include health: refuses_most, update_health
--#include lanes: is_cancelled
--#include site_limits: limits_of

local AT_ONCE = 1000
-- A claim that comes this late for a host's turn does not push the following turns back.
local RATE_SLACK_MS = 20
-- A host that is held back is looked at this often, since an answer or a new rule may free it.
local LOOK_AGAIN_MS = 1000
-- Probes are spaced so that, when each hangs until its time-out, a slot is still free for the next.
local PROBE_MS, LATER_PROBE_MS, LATER_AFTER_MS = 1000, 2000, 10000
local PROBES_OF_A_STRANGER = 4
-- Multiples of this fall evenly over a backlog, however many there are.
local GOLDEN_FRACTION = 0.6180339887
local DRAWS = 8

local held = KEY.held .. args.worker
local tickets = {} -- id, state, message, id, state, message, ...

-- A notice goes to the worker in the task's state, and is not stored.
local function hand_out(ids, notice)
  local states = redis.call('HMGET', KEY.states, unpack(ids))
  local messages = redis.call('HMGET', KEY.messages, unpack(ids))
  redis.call('SADD', held, unpack(ids))
  for index, id in ipairs(ids) do
    local state = states[index]
    -- Those of other lanes than a batch's own stay where they are when it is cancelled.
    local may_be_cancelled = state:find('"fast":', 1, true) or state:find('"group":', 1, true)
    if notice or may_be_cancelled then
      state = cjson.decode(state)
      state.notice = may_be_cancelled and is_cancelled(state) and { kind = 'cancelled' } or notice
      state = cjson.encode(state)
    end
    tickets[#tickets + 1], tickets[#tickets + 2], tickets[#tickets + 3] = id, state, messages[index]
  end
  return #ids
end

-- Takes tasks from all over a backlog, and untried ones if it can, since bad URLs come in runs.
local function pop_spread(ready, health, wanted)
  local ids, length = {}, redis.call('LLEN', ready)
  while #ids < wanted and length > 0 do
    local place, id
    for _ = 1, DRAWS do
      health.probes = health.probes + 1
      place = whole(math.floor(health.probes * GOLDEN_FRACTION % 1 * length))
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
  local count = math.min(math.floor(redis.call('LLEN', ready) * (1 - GOLDEN_FRACTION)), AT_ONCE)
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
  local ready, in_trouble, limits = ready_key(lane, host), health and health.state, limits_of(host)
  if limits.paused then return 0, now + LOOK_AGAIN_MS end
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

  local rate_key, interval = limits.interval and KEY.rate .. limits.rate_name, limits.interval
  local turn = now
  if rate_key then
    local due
    turn = tonumber(redis.call('GET', rate_key)) or now
    -- A turn so far off was set under a slower rule.
    due, turn = turns_due(turn > now + interval + RATE_SLACK_MS and now or turn, interval)
    if due == 0 then return 0, math.min(turn, now + LOOK_AGAIN_MS) end
    wanted = math.min(wanted, due)
  end
  local count = in_trouble and serve_in_trouble(ready, host, health, wanted)
    or hand_out(redis.call('LPOP', ready, wanted))
  if rate_key then
    turn = turn + count * interval
    redis.call('SET', rate_key, turn, 'PX', whole(math.max(turn - now, 0) + 1000))
  end
  return count, math.min(math.max(turn, now), now + LOOK_AGAIN_MS)
end
