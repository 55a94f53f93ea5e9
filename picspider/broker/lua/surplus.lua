-- Show the oldest failures, if more are kept than may be. One worker at a time is shown them, to
-- move them to files.
--
-- Keys: failed, spill_duty, and those of its includes.
-- Arguments:
--   failures_kept, failure_bytes, failure_ms
--                             how many Redis keeps, and for how long
-- Returns: their entries in the stream.
--
--#include failures: surplus_failures

local AT_ONCE, MAX_BYTES, TURN_MS = 400, 2 * 1024 * 1024, 10000

local count, bytes = surplus_failures()
-- A little more than is needed, or a full stream would make a file of each new failure.
if count > 0 then count = count + math.floor(args.failures_kept / 100) end
if bytes > 0 then bytes = bytes + args.failure_bytes / 100 end

local entries, size, place = {}, 0, '-'
while #entries < AT_ONCE and size < MAX_BYTES do
  local entry = redis.call('XRANGE', KEY.failed, place, '+', 'COUNT', 1)[1]
  if not entry then break end
  local age = now - entry[1]:match('%d+')
  -- Those near their end go with the first that has reached it, for the same reason.
  local is_old = age > args.failure_ms * (#entries > 0 and 0.99 or 1)
  if #entries >= count and size >= bytes and not is_old then break end
  if #entries == 0 and not redis.call('SET', KEY.spill_duty, 1, 'NX', 'PX', TURN_MS) then break end
  table.insert(entries, entry)
  size, place = size + #entry[2][#entry[2]], '(' .. entry[1]
end
return entries
