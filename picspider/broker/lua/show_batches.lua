-- The batches of `args.names`, or a page of all, newest first. Each comes after its number.
--#include batches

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
