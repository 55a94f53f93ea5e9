-- Note that calls which must not be repeated are about to be sent.
--
-- Keys: held.
-- Arguments:
--   worker  who holds them
--   ids     the tasks
-- Returns: for each, 1 if it may be sent, or 0 if it has another owner now.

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
