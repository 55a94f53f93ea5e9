-- Taking tasks across teams, which share a worker equally. Batches with no team count as one more.
--
--#include batches: NO_TEAM, team_of
--#include lanes: priorities_key, team_turns_key
--#include serve_batches: goes_before, serve_by_priority
--#include serve_lane: GO_ON_MS, come_back_at

-- A worker comes back for more as fast as its event loop turns. So one that waits for the network
-- soon has every slot filled, and one that is short of CPU does not pile up bodies in memory.
local STARTED_AT_ONCE = 32
local TEAM_VISITS = 32

-- The teams that have ready tasks. The one with the fewest of this worker's slots goes first, and
-- of equals the one that has waited longest.
local function teams_in_turn()
  local teams, slots = {}, {}
  for name, count in pairs(args.busy_batches) do
    local team = team_of(name)
    slots[team] = (slots[team] or 0) + count
  end
  for place, team in ipairs(redis.call('ZRANGE', team_turns_key(KEY.lanes), 0, TEAM_VISITS - 1)) do
    table.insert(teams, { name = team, place = place, slots = slots[team] or 0 })
  end
  table.sort(teams, goes_before)
  return teams
end

-- Returns the room that is left.
local function share_among_teams(room)
  redis.call('ZADD', team_turns_key(KEY.lanes), 'NX', 0, NO_TEAM)
  local teams = teams_in_turn()
  local is_crowded = #teams == TEAM_VISITS
  while room > 0 and #teams > 0 do
    local with_more = {}
    for index, team in ipairs(teams) do
      if room == 0 then break end
      local part = math.ceil(room / (#teams - index + 1))
      local taken = part - serve_by_priority(part, team.name)
      room = room - taken
      if redis.call('EXISTS', priorities_key(KEY.lanes, team.name)) == 0 then
        redis.call('ZREM', team_turns_key(KEY.lanes), team.name)
      elseif taken > 0 or is_crowded then
        redis.call('ZADD', team_turns_key(KEY.lanes), now, team.name)
      end
      if taken == part then table.insert(with_more, team) end
    end
    teams = with_more
  end
  if is_crowded and room > 0 then come_back_at(now + GO_ON_MS) end
  if redis.call('ZCARD', team_turns_key(KEY.lanes)) == 1 then
    redis.call('ZREM', team_turns_key(KEY.lanes), NO_TEAM)
  end
  return room
end

-- Returns whether more tasks could have started.
local function serve_teams(room)
  local wanted = math.min(room, STARTED_AT_ONCE)
  local has_teams = redis.call('EXISTS', team_turns_key(KEY.lanes)) == 1
  local left = has_teams and share_among_teams(wanted) or serve_by_priority(wanted, NO_TEAM)
  local has_more = left == 0 and room > STARTED_AT_ONCE
  if has_more then come_back_at(now) end
  return has_more
end
