-- Turn kept failures into new tasks. One that another caller has already retried is passed over.
--#include failures

local retried = 0
for _, task in ipairs(args.tasks) do
  local entry = redis.call('XRANGE', KEY.failed, task.entry, task.entry)[1]
  if entry then
    add_task(task.id, entry[2][#entry[2]], task.state)
    forget_failure(entry)
    retried = retried + 1
  end
end
wake_workers()
return retried
