-- Show some batches, or a page of all of them, newest first.
--
-- Keys: batches, and those of its includes.
-- Arguments:
--   names          the batches
--   before, limit  the page, if there are no names
-- Returns: a list of { number, the batch as JSON }.
--
--#include batches: batch_as_json, read_batch

local names = args.names or redis.call(
  'ZREVRANGEBYSCORE', KEY.batches, args.before and '(' .. whole(args.before) or '+inf', '-inf',
  'LIMIT', 0, args.limit
)
local found = {}
for _, name in ipairs(names) do
  local batch = read_batch(name)
  if batch then table.insert(found, { batch.number, batch_as_json(batch) }) end
end
return found
