-- Take failures out of the stream, because they are in a file now or have been dismissed.
--
-- Keys: batch_spills, spill_duty, unwanted_spills, and those of its includes.
-- Arguments:
--   groups     each has `entries`, and a `file`, a `batch` and its `number` if they are in a file
--   ends_duty  whether another worker may move failures to files now
-- Returns: how many were taken out.
--
--#include batches: read_batch
--#include failures: forget_failure, read_failure

-- A file with a failure that has been retried meanwhile would have it retried again.
local function spill(group, failures)
  local batch, files = read_batch(group.batch), KEY.batch_spills .. group.batch
  local is_wanted = batch and batch.number == group.number
  if is_wanted and #failures == #group.entries then
    redis.call('RPUSH', files, group.file)
    return true
  end
  -- It is listed already if this script is being run again, its answer having been lost.
  if not redis.call('LPOS', files, group.file) then redis.call('RPUSH', KEY.unwanted_spills, group.file) end
  return not is_wanted
end

local count = 0
for _, group in ipairs(args.groups) do
  local failures = {}
  for _, entry in ipairs(group.entries) do failures[#failures + 1] = read_failure(entry) or nil end
  if not group.file or spill(group, failures) then
    for _, failure in ipairs(failures) do forget_failure(failure) end
    count = count + #failures
  end
end
if args.ends_duty then redis.call('DEL', KEY.spill_duty) end
return count
