-- Give tasks back: at once, after a delay, or until a proxy returns.
--
-- Keys: delayed, held, parked, and those of its includes.
-- Arguments:
--   worker  who holds them
--   tasks   each has `id`, `state`, `delay_ms` and `park`
-- Returns: nothing.
--
--#include batches: add_to_batch, note_if_done, read_batch
--#include lanes: join_batch, make_ready_again

local held = KEY.held .. args.worker

-- worker/refiling.py says when a task belongs to another batch than the one that counts it.
local function move_to_batch(id, state)
  local former = state_of(id).batch
  former = former and read_batch(former)
  join_batch(state, 0)
  if not former then return end
  add_to_batch(former, 'total', -1)
  note_if_done(former)
end

for _, task in ipairs(args.tasks) do
  if redis.call('SISMEMBER', held, task.id) == 1 then
    if task.state.batch and not task.state.lane then move_to_batch(task.id, task.state) end
    save_state(task.id, task.state)
    if task.park then
      redis.call('RPUSH', KEY.parked, task.id)
    elseif task.delay_ms > 0 then
      redis.call('ZADD', KEY.delayed, now + task.delay_ms, task.id)
    else
      make_ready_again(task.id, task.state)
    end
    -- Last, because a script that fails is not undone, and the task must be somewhere.
    redis.call('SREM', held, task.id)
  end
end
wake_workers()
