-- What a finished task leaves for its dataset, whose hash has these:
--
--   name, spec
--   by_fleet          1 if workers pack it, and 0 if `download` does
--   next              the number of its next shard
--   samples, records  how many at the head of each list are being packed, so that a worker who
--                     takes over from a dead one writes the same file
--   packer            the worker who does that
--   added             when the latest sample came
--#include batches

local function leave_for_packing(task, state, batch)
  local id = state.dataset
  redis.call('RPUSH', KEY.dataset_records .. id, ARGV[task.entry])
  if redis.call('HGET', KEY.dataset .. id, 'by_fleet') ~= '1' then return end
  -- With no name, it tells those who ask that the record is still to come.
  if args.task_seconds > 0 then redis.call('SET', KEY.done .. task.id, '', 'EX', whole(args.task_seconds)) end
  local rows, count = KEY.dataset_rows .. id, 1
  if state.row and redis.call('HGET', rows, state.row) == '0' then redis.call('HDEL', rows, state.row) end
  -- Another task may have brought the same row.
  if task.sample and redis.call('HGET', rows, task.row) ~= '1' then
    redis.call('HSET', rows, task.row, 1)
    redis.call('RPUSH', KEY.dataset_samples .. id, task.sample)
    redis.call('HSET', KEY.dataset .. id, 'added', whole(now))
    count = 2
  end
  add_to_batch(batch, 'unpacked', count)
  redis.call('SADD', KEY.datasets_due, id)
end
