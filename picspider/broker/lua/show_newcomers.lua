-- Show the last messages of a list, so that they can be sorted out of turn.
--
-- Keys: those of its includes.
-- Arguments:
--   seal   which list
--   batch  the batch of the last message
-- Returns: the messages, newest first. There are none if that batch has tasks to get on with.
--
--#include batches: pending_in, read_batch
--#include start_keys: NEWCOMERS, small_message_at, source_with

local batch, key, messages = read_batch(args.batch), source_with(args.seal).key, {}
if batch and pending_in(batch) > 0 then return messages end
for place = 1, NEWCOMERS do
  local message = small_message_at(key, -place)
  if not message then break end
  messages[place] = message
end
return messages
