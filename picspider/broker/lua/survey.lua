-- A queue at one instant, for `picspider status`, /healthz, /metrics and the dashboard.

local workers, in_flight = {}, 0
local leases = redis.call('ZRANGE', WORKERS, 0, -1, 'WITHSCORES')
for index = 1, #leases, 2 do
  local worker = leases[index]
  if tonumber(leases[index + 1]) > now then
    local held = redis.call('SCARD', held_key(worker))
    in_flight = in_flight + held
    table.insert(workers, { worker, held, redis.call('HGET', REPORTS, worker) or '{}' })
  end
end

local pace, last_slot = {}, math.floor(clock[1] / args.pace_slot_seconds)
for slot = last_slot - args.pace_slots + 1, last_slot do
  local counts = redis.call('HMGET', prefix .. 'pace:' .. slot, 'finished', 'failed')
  table.insert(pace, { slot * args.pace_slot_seconds, tonumber(counts[1]) or 0, tonumber(counts[2]) or 0 })
end

return {
  start_key_length() + redis.call('HLEN', STATES) - in_flight,
  in_flight,
  redis.call('ZCARD', DELAYED),
  redis.call('LLEN', PARKED),
  workers,
  redis.call('HGETALL', prefix .. 'counts'),
  redis.call('ZREVRANGE', FAILED_REASONS, 0, -1, 'WITHSCORES'),
  redis.call('ZREVRANGE', FAILED_HOSTS, 0, args.top_hosts - 1, 'WITHSCORES'),
  pace,
  math.floor(now),
}
