-- Show a queue at one instant, for `picspider status`, /healthz, /metrics and the dashboard.
--
-- Keys: counts, delayed, failed_hosts, failed_reasons, failed_statuses, held, pace, parked,
--   reports, states, waiting, waiting_lanes, workers, and those of its includes.
-- Arguments:
--   pace_slots, pace_slot_seconds
--                             how much of the pace
--   top_hosts                 how many of the hosts that fail, and of those that are waited for
-- Returns: the list that broker/stats.py makes a QueueStats of.
--
--#include health: read_health
--#include start_keys: count_unsorted

local workers, in_flight = {}, 0
local leases = redis.call('ZRANGE', KEY.workers, 0, -1, 'WITHSCORES')
for index = 1, #leases, 2 do
  local worker = leases[index]
  if tonumber(leases[index + 1]) > now then
    local held = redis.call('SCARD', KEY.held .. worker)
    in_flight = in_flight + held
    table.insert(workers, { worker, held, redis.call('HGET', KEY.reports, worker) or '{}' })
  end
end

local pace, last_slot = {}, math.floor(clock[1] / args.pace_slot_seconds)
for slot = last_slot - args.pace_slots + 1, last_slot do
  local counts = redis.call('HMGET', KEY.pace .. slot, 'finished', 'failed')
  table.insert(pace, { slot * args.pace_slot_seconds, tonumber(counts[1]) or 0, tonumber(counts[2]) or 0 })
end

local waiting = {}
for _, host in ipairs(redis.call('ZRANGE', KEY.waiting, 0, args.top_hosts - 1, 'REV')) do
  local health = read_health(host)
  if health and health.state then
    local lanes, tasks, batches = redis.call('HRANDFIELD', KEY.waiting_lanes .. host, 200, 'WITHVALUES'), 0, {}
    for index = 1, #lanes, 2 do
      tasks = tasks + redis.call('LLEN', ready_key(lanes[index], host))
      table.insert(batches, lanes[index + 1])
    end
    table.insert(waiting, { host, tasks, cjson.encode(health), batches })
  end
end

return {
  count_unsorted() + redis.call('HLEN', KEY.states) - in_flight,
  in_flight,
  redis.call('ZCARD', KEY.delayed),
  redis.call('LLEN', KEY.parked),
  workers,
  redis.call('HGETALL', KEY.counts),
  redis.call('ZREVRANGE', KEY.failed_reasons, 0, -1, 'WITHSCORES'),
  redis.call('ZREVRANGE', KEY.failed_hosts, 0, args.top_hosts - 1, 'WITHSCORES'),
  pace,
  waiting,
  redis.call('ZCARD', KEY.waiting),
  math.floor(now),
  redis.call('ZRANGE', KEY.failed_statuses, 0, -1, 'WITHSCORES'),
}
