-- Telling those who look a task up, and those who follow all tasks, that a record has its file.

local function announce_record(id, name)
  redis.call('XADD', KEY.finished, 'MAXLEN', '~', whole(args.finished_kept), '*', 'r', name)
  if args.task_seconds > 0 then redis.call('SET', KEY.done .. id, name, 'EX', whole(args.task_seconds)) end
end
