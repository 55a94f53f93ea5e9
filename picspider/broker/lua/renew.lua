-- Extend a worker's lease, or end it, and take back the tasks of workers that have died.
--
-- Keys: held, reports, site_slots, waiting, workers, and those of its includes.
-- Arguments:
--   worker, lease_ms  who, and for how long
--   report            what it says of itself. Without this its lease ends
--   holding           the tasks that it has. Redis releases any other
--   trust_leases      whether a lease that has run out means a dead worker
--   suspect_after     after how many deaths a task is a suspect
-- Returns: the number of tasks taken back from dead workers.
--
--#include batches: forget_idle_batches, release_batches
--#include health: note_answers, read_health
--#include lanes: make_ready
--#include suspects: file_suspects

local function dismiss(worker)
  redis.call('ZREM', KEY.workers, worker)
  redis.call('HDEL', KEY.reports, worker)
  redis.call('HDEL', KEY.site_slots, worker)
end

local function take_back_from_the_dead(worker)
  local ids, suspects = redis.call('SMEMBERS', KEY.held .. worker), {}
  for _, id in ipairs(ids) do
    local state = state_of(id)
    local orphaned = state.orphaned or 0
    -- In format 1, every suspect ran alone.
    local was_alone = state.group == 1 or (not state.died_alone and orphaned >= args.suspect_after)
    state.died_alone = (state.died_alone or math.max(orphaned - args.suspect_after, 0))
      + (was_alone and 1 or 0)
    state.redelivered, state.orphaned = true, orphaned + 1
    save_state(id, state)
    if state.orphaned >= args.suspect_after then
      table.insert(suspects, id)
    else
      make_ready(id, state, 'LPUSH')
    end
  end
  file_suspects(suspects)
  redis.call('DEL', KEY.held .. worker)
  dismiss(worker)
  return #ids
end

-- Redis may think that the worker holds more than it does, if the answer to a claim was lost.
local holding, released, orphans = {}, 0, 0
for _, id in ipairs(args.holding) do holding[id] = true end
for _, id in ipairs(redis.call('SMEMBERS', KEY.held .. args.worker)) do
  if not holding[id] then
    local state = state_of(id)
    state.redelivered = true
    save_state(id, state)
    make_ready(id, state, 'LPUSH')
    redis.call('SREM', KEY.held .. args.worker, id)
    released = released + 1
  end
end

if args.report then
  redis.call('ZADD', KEY.workers, now + args.lease_ms, args.worker)
  redis.call('HSET', KEY.reports, args.worker, args.report)
else
  dismiss(args.worker)
end
note_answers()

-- A lease of 0 was ended by a supervisor that saw the worker die, so there is no doubt about it.
local expired_before = args.trust_leases and now or 0
for _, worker in ipairs(redis.call('ZRANGEBYSCORE', KEY.workers, '-inf', expired_before, 'LIMIT', 0, 10)) do
  orphans = orphans + take_back_from_the_dead(worker)
end
if released + orphans > 0 then wake_workers() end

release_batches()
forget_idle_batches()
for _, host in ipairs(redis.call('ZRANDMEMBER', KEY.waiting, 100)) do
  local health = read_health(host)
  if not (health and health.state) then redis.call('ZREM', KEY.waiting, host) end
end
return orphans
