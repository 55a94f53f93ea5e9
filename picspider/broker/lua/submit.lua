-- Queue tasks whose id and host are already known. Their messages follow the arguments in ARGV.
-- Returns how many were left out, as rows that their dataset has or is fetching.
--#include adding

local known = 0
for index, task in ipairs(args.tasks) do
  local rows = task.state.row and KEY.dataset_rows .. task.state.dataset
  if rows and redis.call('HEXISTS', rows, task.state.row) == 1 then
    known = known + 1
  else
    add_task(task.id, ARGV[index + 1], task.state)
    if rows then redis.call('HSET', rows, task.state.row, 0) end
  end
end
wake_workers()
return known
