-- Move format 1's tasks `args.ids` from its one lane into `args.batches`, if they are still there.
--#include lanes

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
