-- Return the last messages of the list with `args.seal`, newest first, to be sorted out of turn.
-- Returns none if `args.batch`, to which the last belongs, has tasks to get on with.
--#include batches
--#include start_keys

local batch, key, messages = read_batch(args.batch), source_with(args.seal).key, {}
if batch and pending_in(batch) > 0 then return messages end
for place = 1, NEWCOMERS do
  local message = small_message_at(key, -place)
  if not message then break end
  messages[place] = message
end
return messages
