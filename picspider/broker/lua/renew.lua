-- A worker's heartbeat: extend its lease, or end it. It also puts right what failures left behind.
-- Returns the number of tasks taken back from dead workers.

local function hand_back(worker, id, orphaned)
  local state = state_of(id)
  state.redelivered = true
  if orphaned then state.orphaned = (state.orphaned or 0) + 1 end
  redis.call('HSET', STATES, id, cjson.encode(state))
  redis.call('SREM', held_key(worker), id)
  if (state.orphaned or 0) >= args.suspect_after then
    redis.call('RPUSH', SUSPECTS, id)
  else
    make_ready(id, state, 'LPUSH')
  end
end

local function dismiss(worker)
  redis.call('ZREM', WORKERS, worker)
  redis.call('HDEL', REPORTS, worker)
end

-- Redis may think that the worker holds more than it does, if the answer to a claim was lost.
local holding, released, orphans = {}, 0, 0
for _, id in ipairs(args.holding) do holding[id] = true end
for _, id in ipairs(redis.call('SMEMBERS', held_key(args.worker))) do
  if not holding[id] then
    hand_back(args.worker, id, false)
    released = released + 1
  end
end

if args.report then
  redis.call('ZADD', WORKERS, now + args.lease_ms, args.worker)
  redis.call('HSET', REPORTS, args.worker, args.report)
else
  dismiss(args.worker)
end

-- A lease of 0 was ended by a supervisor that saw the worker die, so there is no doubt about it.
local expired_before = args.trust_leases and now or 0
for _, worker in ipairs(redis.call('ZRANGEBYSCORE', WORKERS, '-inf', expired_before, 'LIMIT', 0, 10)) do
  for _, id in ipairs(redis.call('SMEMBERS', held_key(worker))) do
    hand_back(worker, id, true)
    orphans = orphans + 1
  end
  dismiss(worker)
end
if released + orphans > 0 then wake_workers() end

local too_old = string.format('%d', now - args.failure_ms)
for _, entry in ipairs(redis.call('XRANGE', FAILED, '-', too_old, 'COUNT', 1000)) do
  forget_failure(entry)
end
return orphans
