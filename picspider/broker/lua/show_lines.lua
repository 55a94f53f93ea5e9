-- Show where the ready tasks of some batches wait in this queue, and how old its oldest task is.
--
-- Keys: states, and those of its includes.
-- Arguments:
--   names  the batches
-- Returns: the age in milliseconds, and a list of { batch, host, number of tasks }.
--
--#include batches: read_batch
--#include lanes: batch_lane

local HOSTS_LOOKED_AT, OTHER_TASKS_LOOKED_AT = 400, 100

local lines, oldest = {}, now
local function note_age(state) oldest = math.min(oldest, state and cjson.decode(state).queued or now) end

local from_each_end = math.ceil(HOSTS_LOOKED_AT / 2 / math.max(#args.names, 1))
for _, name in ipairs(args.names) do
  local batch, seen = read_batch(name), {}
  local lane = batch and batch_lane(batch.lane)
  -- Hosts that are held back have the latest turns, and so are at the far end.
  for _, range in ipairs(lane and { { 0, from_each_end - 1 }, { -from_each_end, -1 } } or {}) do
    for _, host in ipairs(redis.call('ZRANGE', hosts_key(lane), range[1], range[2])) do
      local first = not seen[host] and redis.call('LINDEX', ready_key(lane, host), 0)
      if first then
        seen[host] = true
        note_age(redis.call('HGET', KEY.states, first))
        table.insert(lines, { name, host, redis.call('LLEN', ready_key(lane, host)) })
      end
    end
  end
end

-- Those that are delayed, parked or in flight are in no line.
local others = redis.call('HRANDFIELD', KEY.states, OTHER_TASKS_LOOKED_AT, 'WITHVALUES')
for index = 2, #others, 2 do note_age(others[index]) end
return { math.floor(now - oldest), lines }
