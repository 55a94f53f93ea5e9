-- Taking tasks across one team's batches: higher priorities first, and equals in turn.
--
--#include batches: read_batch
--#include lanes: batch_lane, give_turns, priorities_key, turns_key
--#include serve_host: AT_ONCE, hand_out
--#include serve_lane: GO_ON_MS, come_back_at, has_visits_left, refile_host, serve_lane

local BATCH_VISITS, CANCELLED_AT_ONCE = 64, 128
-- When there are more batches than a claim looks at, those that can start nothing rest, so that
-- they hide no other. The more of them rest the longer they do, which bounds what they cost.
local REST_MS, REST_MS_FOR_EACH = 100, 1

local function wake_resting_batches()
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEY.resting, '-inf', now, 'LIMIT', 0, AT_ONCE)) do
    local last_turn, name = member:match('^(%S+) (.*)$')
    if read_batch(name) then give_turns(KEY.lanes, read_batch(name), last_turn) end
    redis.call('ZREM', KEY.resting, member)
  end
  come_back_at(redis.call('ZRANGE', KEY.resting, 0, 0, 'WITHSCORES')[2])
end

-- Cancelled tasks ask no site, so no host's limits apply. Returns how many were taken.
local function serve_cancelled(room)
  local lane, taken = redis.call('SRANDMEMBER', KEY.cancelled_lanes), 0
  if not lane then return 0 end
  for _, host in ipairs(redis.call('ZRANGE', hosts_key(lane), 0, room - 1)) do
    if taken == room then break end
    local ids = redis.call('LPOP', ready_key(lane, host), math.min(room - taken, AT_ONCE))
    taken = taken + hand_out(ids, { kind = 'cancelled' })
    refile_host({ name = lane }, host, nil, now)
    redis.call('HDEL', KEY.waiting_lanes .. host, lane)
  end
  if redis.call('EXISTS', hosts_key(lane)) == 0 then redis.call('SREM', KEY.cancelled_lanes, lane) end
  come_back_at(now + GO_ON_MS)
  return taken
end

-- Batches of one priority get equal numbers of a worker's slots, not of tasks a second, or a slow
-- one would come to hold every slot. So the one that has the fewest goes first.
local function goes_before(one, other)
  if one.slots ~= other.slots then return one.slots < other.slots end
  return one.place < other.place
end

-- Returns the lanes of the batches that have waited longest, how many hosts those have, and how
-- many batches were looked at.
local function lanes_in_turn(turns, most)
  local lanes, hosts, flat = {}, 0, redis.call('ZRANGE', turns, 0, most - 1, 'WITHSCORES')
  for index = 1, #flat, 2 do
    local batch = read_batch(flat[index])
    local count = batch and batch.paused == 0 and redis.call('ZCARD', hosts_key(batch_lane(batch.lane))) or 0
    if count > 0 then
      table.insert(lanes, {
        name = batch_lane(batch.lane), batch = batch.name, last_turn = flat[index + 1],
        place = index, slots = args.busy_batches[batch.name] or 0, taken = 0,
      })
      hosts = hosts + count
    else
      redis.call('ZREM', turns, flat[index])
    end
  end
  table.sort(lanes, goes_before)
  return lanes, hosts, #flat / 2
end

-- Divides room among lanes, and returns what is left. `share` is the most slots that a host may have,
-- and `step` the most tasks that one lane may take for a host.
local function share_out(lanes, room, share, step)
  while room > 0 and #lanes > 0 do
    local with_more = {}
    for index, lane in ipairs(lanes) do
      if room == 0 then break end
      local part = math.ceil(room / (#lanes - index + 1))
      local count = serve_lane(lane, part, args.busy, share, step)
      lane.taken, lane.was_searched, room = lane.taken + count, has_visits_left(), room - count
      if count == part and not step then table.insert(with_more, lane) end
    end
    lanes = with_more
  end
  return room
end

-- Returns the room that is left.
local function serve_by_priority(room, team)
  local visits, idle, priorities = BATCH_VISITS, {}, priorities_key(KEY.lanes, team)
  for _, priority in ipairs(redis.call('ZRANGE', priorities, 0, BATCH_VISITS - 1, 'REV')) do
    if room == 0 or visits == 0 then break end
    local turns = turns_key(KEY.lanes, tonumber(priority), team)
    local lanes, hosts, looked_at = lanes_in_turn(turns, visits)
    visits = visits - math.max(looked_at, 1)
    -- Each host gets an equal share of the worker's slots before any gets more. Hosts that hang
    -- would otherwise come to hold them all, since they never give one back.
    local equal_share = math.ceil(args.slots / (hosts + 1))
    local share = equal_share < args.per_host and equal_share or nil
    -- And each batch gets an equal part of a host's slots before any gets more.
    if #lanes > 1 then room = share_out(lanes, room, share, math.ceil((share or args.per_host) / #lanes)) end
    if share then room = share_out(lanes, room, share) end
    room = share_out(lanes, room)
    for _, lane in ipairs(lanes) do
      if lane.taken > 0 then
        redis.call('ZADD', turns, now, lane.batch)
      elseif lane.was_searched then
        table.insert(idle, { turns, lane })
      end
    end
    if redis.call('EXISTS', turns) == 0 then redis.call('ZREM', priorities, priority) end
  end
  if visits > 0 or room == 0 then return room end
  local wakes = now + REST_MS + REST_MS_FOR_EACH * redis.call('ZCARD', KEY.resting)
  for _, pair in ipairs(idle) do
    redis.call('ZADD', KEY.resting, wakes, pair[2].last_turn .. ' ' .. pair[2].batch)
    redis.call('ZREM', pair[1], pair[2].batch)
  end
  come_back_at(now)
  return room
end
