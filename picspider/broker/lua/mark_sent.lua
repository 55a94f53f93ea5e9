-- Note that calls are about to be sent. A 0 in the answer means the task has another owner now.

local owned = {}
for index, id in ipairs(args.ids) do
  owned[index] = redis.call('SISMEMBER', KEY.held .. args.worker, id)
  if owned[index] == 1 then
    local state = state_of(id)
    state.sent = true
    save_state(id, state)
  end
end
return owned
