-- Taking tasks from one lane, across its hosts in turn.
--
--#include health: read_health
--#include serve_host: AT_ONCE, LOOK_AGAIN_MS, serve_host
--#include site_limits: free_slots, limits_of, take_slots

-- A claim that has looked at this many hosts ends, and the next one soon goes on.
local VISITS, GO_ON_MS = 1500, 20
local FEWEST_LOOKED_AT, MOST_PASSED_OVER = 16, 600
local WAITING_LANES_MS = 60000

local visits_left = VISITS
local next_turn = now + LOOK_AGAIN_MS

local function come_back_at(time) next_turn = math.min(next_turn, tonumber(time) or next_turn) end
local function ms_until_next_turn() return math.ceil(math.max(next_turn - now, 0)) end
local function has_visits_left() return visits_left > 0 end

-- Keeps the lists of a lane's hosts, and of those that are waited for, true of one host.
local function refile_host(lane, host, health, turn)
  local left = redis.call('LLEN', ready_key(lane.name, host))
  if left > 0 then
    redis.call('ZADD', hosts_key(lane.name), turn, host)
  else
    redis.call('ZREM', hosts_key(lane.name), host)
  end
  if not (health and health.state and lane.batch) then return end
  local lanes = KEY.waiting_lanes .. host
  if left > 0 then
    redis.call('HSET', lanes, lane.name, lane.batch)
    redis.call('PEXPIRE', lanes, WAITING_LANES_MS)
  else
    redis.call('HDEL', lanes, lane.name)
  end
  if left > 0 or (health.patient and health.state == 'down') then
    redis.call('ZADD', KEY.waiting, left, host)
  elseif redis.call('EXISTS', lanes) == 0 then
    redis.call('ZREM', KEY.waiting, host)
  end
end

-- `busy` counts the worker's downloads by host, and `share` is the most that any host may have.
local function room_on(host, busy, share)
  local limits = limits_of(host)
  if not limits.slots then return (share or args.per_host) - (busy[host] or 0) end
  return math.min(free_slots(limits), share and share - (busy[host] or 0) or math.huge)
end

-- `lane` has its `name`, and that of its `batch` if it is one's. `step` is the most that this call
-- may take for one host. Returns how many tasks were taken.
local function serve_lane(lane, room, busy, share, step)
  local hosts, taken, passed_over, by_host = hosts_key(lane.name), 0, 0, {}
  while taken < room and visits_left > 0 do
    local most = math.max(room - taken, FEWEST_LOOKED_AT)
    local due = redis.call('ZRANGEBYSCORE', hosts, '-inf', now, 'LIMIT', passed_over, most)
    if #due == 0 then break end
    for index, host in ipairs(due) do
      if taken == room then break end
      visits_left = visits_left - 1
      local equal_part = math.ceil((room - taken) / (#due - index + 1))
      local wanted = math.min(equal_part, room_on(host, busy, share), (step or AT_ONCE) - (by_host[host] or 0))
      if wanted > 0 then
        local health = read_health(host)
        local count, turn = serve_host(lane.name, host, health, wanted)
        taken, busy[host], by_host[host] = taken + count, (busy[host] or 0) + count, (by_host[host] or 0) + count
        if busy ~= args.busy then args.busy[host] = (args.busy[host] or 0) + count end
        take_slots(host, count)
        refile_host(lane, host, health, turn)
        if count == 0 and turn <= now then passed_over = passed_over + 1 end
      elseif passed_over < MOST_PASSED_OVER then
        passed_over = passed_over + 1
      else
        -- Hosts that share one rule's slots may be so many that they would hide the rest.
        redis.call('ZADD', hosts, now + LOOK_AGAIN_MS, host)
      end
    end
  end
  if taken < room then
    come_back_at(redis.call('ZRANGEBYSCORE', hosts, now + 0.001, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
    if visits_left <= 0 then come_back_at(now + GO_ON_MS) end
  end
  return taken
end
