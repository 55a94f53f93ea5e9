-- Queue tasks whose id and host are already known. Their messages follow the arguments in ARGV.
-- If `args.team` would then have over `args.most_pending`, none is queued, and it returns 0.
--#include adding

if args.most_pending then
  local pending = tonumber(redis.call('HGET', KEY.team_counts, args.team .. ':pending')) or 0
  if pending + #args.tasks > args.most_pending then return 0 end
end

for index, task in ipairs(args.tasks) do
  add_task(task.id, ARGV[index + 1], task.state)
  if task.pending_row then redis.call('HSET', KEY.dataset_rows .. task.state.dataset, task.state.row, task.pending_row) end
end
wake_workers()
