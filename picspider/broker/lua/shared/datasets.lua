-- What a finished task leaves for its dataset. What the dataset holds is known only from its catalog.
-- Its hash has these:
--
--   name, spec
--   pipelines: those of its first worker, while its spec names none
--   records    how many at the head of that list are being packed, so that a worker who takes over
--              from a dead one writes the same file
--   packer     the worker who does that
--   added      when the latest sample came
--
--#include batches: add_to_batch

local function leave_for_packing(task, state, batch)
  local id = state.dataset
  redis.call('RPUSH', KEY.dataset_records .. id, ARGV[task.entry])
  -- With no name, it tells those who ask that the record is still to come.
  if args.task_seconds > 0 then redis.call('SET', KEY.done .. task.id, '', 'EX', whole(args.task_seconds)) end
  if task.sample then
    redis.call('RPUSH', KEY.dataset_samples .. id, ARGV[task.sample])
    redis.call('HSET', KEY.dataset .. id, 'added', whole(now))
  elseif state.row then
    redis.call('HDEL', KEY.dataset_rows .. id, state.row)
  end
  if task.gone and state.push then
    redis.call('SADD', KEY.dataset_gone .. state.push, task.gone)
    redis.call('PEXPIRE', KEY.dataset_gone .. state.push, whole(args.batch_ms))
  end
  add_to_batch(batch, 'unpacked', task.sample and 2 or 1)
  redis.call('SADD', KEY.datasets_due, id)
end
