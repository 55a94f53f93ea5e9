-- Turn failures into new tasks. They are kept ones, or those of a file of spilled failures,
-- whose messages follow in ARGV. What another caller has taken is passed over.
--#include adding
--#include failures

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
