-- Queue tasks whose id and host are already known. Their messages follow the arguments in ARGV.
--#include adding

for index, task in ipairs(args.tasks) do
  add_task(task.id, ARGV[index + 1], task.state)
  if task.pending_row then redis.call('HSET', KEY.dataset_rows .. task.state.dataset, task.state.row, task.pending_row) end
end
wake_workers()
