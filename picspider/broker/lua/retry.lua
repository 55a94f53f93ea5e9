-- Make new tasks of failures. What another caller has taken is passed over.
--
-- Keys: batch_spills, batches_retrying, unwanted_spills, and those of its includes.
-- Arguments:
--   tasks  each has its new `id` and `state`, and the `entry` of a failure that Redis keeps
--   file   a file of failures instead, whose messages follow in ARGV
--   batch  the batch that is being retried, if it is a whole one
-- Returns: how many were queued.
--
--#include adding: add_task, enqueue
--#include batches: add_to_batch, mark_busy, read_batch
--#include failures: forget_failure, read_failure
--#include lanes: dataset_for

-- A batch's retry takes many steps, and workers that keep up must not have it done after each.
local NEXT_STEP_MS = 30000

local function retry(task, failure)
  local batch = read_batch(failure.batch or '')
  if not (batch and batch.number == tonumber(failure.number)) then
    return add_task(task.id, failure.message, task.state)
  end
  task.state.batch, task.state.lane, task.state.dataset = batch.name, batch.lane, dataset_for(task.state, batch)
  enqueue({ { id = task.id, message = failure.message } }, task.state)
  mark_busy(batch)
  add_to_batch(batch, 'failed', -1)
end

local count = 0
if args.file then
  if redis.call('LREM', KEY.batch_spills .. args.batch, 1, args.file) == 0 then return 0 end
  for index, task in ipairs(args.tasks) do
    retry(task, { batch = args.batch, number = read_batch(args.batch).number, message = ARGV[index + 1] })
  end
  redis.call('RPUSH', KEY.unwanted_spills, args.file)
  count = #args.tasks
else
  for _, task in ipairs(args.tasks) do
    local failure = read_failure(task.entry)
    if failure then
      retry(task, failure)
      forget_failure(failure)
      count = count + 1
    end
  end
end
if args.batch and count > 0 then redis.call('ZADD', KEY.batches_retrying, now + NEXT_STEP_MS, args.batch) end
wake_workers()
return count
