-- Queue tasks whose ids and hosts are already known.
--
-- Keys: dataset_rows, team_counts, and those of its includes.
-- Arguments:
--   tasks               each has `id` and `state`. Their messages follow in ARGV
--   team, most_pending  their team, if it has a limit
-- Returns: 0 if the team has no room for all of them, in which case none is queued.
--
--#include adding: add_task

if args.most_pending then
  local pending = tonumber(redis.call('HGET', KEY.team_counts, args.team .. ':pending')) or 0
  if pending + #args.tasks > args.most_pending then return 0 end
end

for index, task in ipairs(args.tasks) do
  add_task(task.id, ARGV[index + 1], task.state)
  if task.pending_row then redis.call('HSET', KEY.dataset_rows .. task.state.dataset, task.state.row, task.pending_row) end
end
wake_workers()
