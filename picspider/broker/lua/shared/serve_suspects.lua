-- Taking the tasks that workers have died holding.
--
--#include health: read_health
--#include lanes: make_ready
--#include serve_host: AT_ONCE
--#include serve_lane: serve_lane
--#include site_limits: limits_of
--#include suspects: file_suspects

-- Whether a suspect's turn has come. Those whose host is held back go to wait with its other
-- tasks, since a worker would stand idle for them.
local function has_suspects_due(lane)
  local any = false
  for _, host in ipairs(redis.call('ZRANGEBYSCORE', hosts_key(lane), '-inf', now)) do
    local health = read_health(host)
    if (health and health.state) or limits_of(host).paused or redis.call('EXISTS', KEY.pause .. host) == 1 then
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
    serve_lane({ name = 'suspects:' .. args.group }, math.min(room, args.group - args.suspects), args.busy)
    return true
  end
  local unsorted = redis.call('LPOP', KEY.suspects, AT_ONCE)
  if unsorted then file_suspects(unsorted) end
  for _, group in ipairs(redis.call('ZRANGE', KEY.suspect_groups, 0, -1)) do
    local lane = 'suspects:' .. group
    if redis.call('EXISTS', hosts_key(lane)) == 0 then
      redis.call('ZREM', KEY.suspect_groups, group)
    elseif has_suspects_due(lane) and takes_suspect_duty() then
      if args.holds_backlog or serve_lane({ name = lane }, math.min(room, tonumber(group)), args.busy) > 0 then
        return true
      end
    end
  end
  return false
end
