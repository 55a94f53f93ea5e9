-- Make tasks of the messages that show_unsorted.lua showed, if they are still there. This fixes
-- each one's id and date.
--
-- Keys: sorting_duty, and those of its includes.
-- Arguments:
--   hosts, batches  where each message belongs. The messages follow in ARGV
--   seal            which key they are from
--   seed, date      for the tasks' ids and records
--   max_bytes       the size past which a message is cut
-- Returns: the ends of the two newest lists, in which there may be newcomers.
--
--#include admitting: add_by_host, end_step, new_task, source
--#include start_keys: NEWCOMERS, small_message_at, unsorted_sources

local kind, count, tasks = redis.call('TYPE', source.key).ok, #args.hosts, {}

local function take_from_list()
  local first = redis.call('LINDEX', source.key, 0) == ARGV[2] and redis.call('LRANGE', source.key, 0, count - 1) or {}
  for index = 1, count do
    if first[index] ~= ARGV[index + 1] then return end
  end
  for index = 1, count do tasks[index] = new_task(index) end
  redis.call('LTRIM', source.key, count, -1)
end

local function take_from_set()
  for index = 1, count do
    local score = kind == 'zset' and redis.call('ZSCORE', source.key, ARGV[index + 1])
    if redis.call(kind == 'zset' and 'ZREM' or 'SREM', source.key, ARGV[index + 1]) == 1 then
      tasks[#tasks + 1] = new_task(index)
      tasks[#tasks].score = score
    end
  end
end

local function put_back(task)
  if kind == 'zset' then return redis.call('ZADD', source.key, task.score, task.message) end
  redis.call(kind == 'list' and 'LPUSH' or 'SADD', source.key, task.message)
end

redis.call('DEL', KEY.sorting_duty)
if kind == 'list' then take_from_list() else take_from_set() end
local added, failure = pcall(add_by_host, tasks)
if not added then
  for index = #tasks, 1, -1 do
    if not tasks[index].is_added then put_back(tasks[index]) end
  end
  error(failure)
end
end_step()

-- Each is a list's seal, its last message, and the one before the most that may be newcomers.
local ends, sources = {}, unsorted_sources()
for index = math.max(#sources - 1, 1), #sources do
  local key = sources[index].key
  local last = small_message_at(key, -1)
  if last then table.insert(ends, { sources[index].seal or 0, last, small_message_at(key, -NEWCOMERS - 1) }) end
end
return ends
