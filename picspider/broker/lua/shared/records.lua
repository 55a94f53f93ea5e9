-- Telling those who look a task up, and those who follow all tasks, that a record has its file.

local task_seconds = args.task_seconds and args.task_seconds > 0 and whole(args.task_seconds)

local function announce_record(id, name)
  redis.call('XADD', KEY.finished, '*', 'r', name)
  if task_seconds then redis.call('SET', KEY.done .. id, name, 'EX', task_seconds) end
end

-- To be called after the last of them.
local function trim_announcements() redis.call('XTRIM', KEY.finished, 'MAXLEN', '~', whole(args.finished_kept)) end
