-- Move format 1's tasks from its one lane into batches, if they are still there.
--
-- Keys: sorting_duty, states, and those of its includes.
-- Arguments:
--   ids      the tasks
--   batches  the batch of each
-- Returns: nothing.
--
--#include lanes: join_batch, make_ready

redis.call('DEL', KEY.sorting_duty)
for index, id in ipairs(args.ids) do
  local state = redis.call('HEXISTS', KEY.states, id) == 1 and state_of(id)
  local line = state and ready_key('backlog', state.host)
  if line and redis.call('LINDEX', line, 0) == id then
    state.batch = args.batches[index]
    join_batch(state, 0)
    save_state(id, state)
    make_ready(id, state, 'RPUSH')
    redis.call('LPOP', line)
    if redis.call('EXISTS', line) == 0 then redis.call('ZREM', hosts_key('backlog'), state.host) end
  end
end
wake_workers()
