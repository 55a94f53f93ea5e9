-- Queue tasks whose id and host are already known. Their messages follow the arguments in ARGV.
--#include adding

for index, task in ipairs(args.tasks) do
  add_task(task.id, ARGV[index + 1], task.state)
end
wake_workers()
