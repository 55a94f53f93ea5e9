-- Make tasks of the messages that show_newcomers.lua showed, if they are still near their list's
-- end.
--
-- Keys: those of its includes.
-- Arguments:
--   hosts  and the others that admit.lua takes
-- Returns: nothing.
--
--#include admitting: add_by_host, end_step, new_task, source
--#include start_keys: NEWCOMERS

-- More may have been pushed since, and searching the whole of a long list would hold Redis up.
local SEARCHED = 10 * NEWCOMERS

for index = 1, redis.call('TYPE', source.key).ok == 'list' and #args.hosts or 0 do
  if not redis.call('LPOS', source.key, ARGV[index + 1], 'RANK', -1, 'MAXLEN', SEARCHED) then break end
  add_by_host({ new_task(index) })
  redis.call('LREM', source.key, -1, ARGV[index + 1])
end
end_step()
