-- Where a ready task waits: in a lane, in its host's list. keys.py names the lanes.
--
--#include batches: NO_TEAM, add_to_batch, change_batch, make_batch, mark_busy, pending_in
--#include batches: read_batch

local CANCELLED_LANE = 0

local function batch_lane(number) return string.format('batch:%d', number) end

local function is_cancelled(state)
  local batch = state.batch and read_batch(state.batch)
  return batch and batch.lane ~= state.lane
end

local function team_turns_key(lanes) return key_in(lanes, KEY.turns) .. 'teams' end

local function priorities_key(lanes, team)
  return team == NO_TEAM and key_in(lanes, KEY.priorities) or key_in(lanes, KEY.turns) .. 'of:' .. team
end

local function turns_key(lanes, priority, team)
  return key_in(lanes, KEY.turns) .. whole(priority) .. (team == NO_TEAM and '' or ':' .. team)
end

-- A batch that has had no turn yet goes first, and so does such a team.
local function give_turns(lanes, batch, last_turn)
  redis.call('ZADD', turns_key(lanes, batch.priority, batch.team), 'NX', last_turn or 0, batch.name)
  redis.call('ZADD', priorities_key(lanes, batch.team), batch.priority, whole(batch.priority))
  if batch.team ~= NO_TEAM then redis.call('ZADD', team_turns_key(lanes), 'NX', 0, batch.team) end
end

-- For tasks that are in the same state. `push` is RPUSH for the back of their host's line, and LPUSH
-- for the front.
local function make_all_ready(ids, state, push)
  local batch = state.batch and read_batch(state.batch)
  local lane = state.group and 'suspects:' .. state.group or state.fast and 'fast'
  if lane then
    if state.group then redis.call('ZADD', KEY.suspect_groups, state.group, state.group) end
  elseif not batch then
    lane = 'backlog'
  elseif is_cancelled(state) then
    lane = batch_lane(CANCELLED_LANE)
    redis.call('SADD', KEY.cancelled_lanes, lane)
  else
    lane = batch_lane(batch.lane)
    if not batch.has_turns then
      redis.call('SADD', KEY.batch_queues .. batch.name, KEY.lanes)
      give_turns(KEY.lanes, batch)
      batch.has_turns = true
    end
  end
  if redis.call(push, ready_key(lane, state.host), unpack(ids)) == #ids then
    redis.call('ZADD', hosts_key(lane), 'NX', now, state.host)
  end
end

local function make_ready(id, state, push) make_all_ready({ id }, state, push) end

-- For a task that has had its turn before.
local function make_ready_again(id, state) make_ready(id, state, state.last and 'RPUSH' or 'LPUSH') end

-- A caller who waits is told a picture's address, which a sample does not have.
local function dataset_for(state, batch) return batch.dataset > 0 and not state.fast and whole(batch.dataset) or nil end

-- Lets a batch follow again the links that it has followed, as a new crawl must.
local function forget_links(name)
  if redis.call('HDEL', KEY.batch .. name, 'salt') == 1 then redis.call('UNLINK', KEY.batch_seen .. name) end
end

-- Counts tasks in the batch that their state names. `seal` is that of the start key that they came
-- from; a task that was in the queue already has 0, and so neither opens the batch nor is cancelled.
local function join_batch(state, seal, count)
  local batch = read_batch(state.batch) or make_batch(state.batch)
  if pending_in(batch) == 0 and not state.parent and not state.retry_of then forget_links(batch.name) end
  mark_busy(batch)
  add_to_batch(batch, 'total', count or 1)
  if not seal or seal > batch.closed_at then change_batch(batch, 'closed', 0) end
  state.lane = seal and seal > 0 and seal <= batch.cancelled_at and CANCELLED_LANE or batch.lane
  state.dataset = dataset_for(state, batch)
end
