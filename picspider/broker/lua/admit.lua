-- Sort messages from the start key by batch and host, fixing each one's id and date.
-- Returns how many.
--#include adding
--#include start_keys

-- Redis serves nobody else during a script, so this one is bounded in bytes as well as in messages.
local MAX_BYTES, POPPED_AT_ONCE = 2 * 1024 * 1024, 8
local NEWCOMERS = 100
local POPS = { list = 'LPOP', set = 'SPOP', zset = 'ZPOPMAX' }

local admitted, bytes = 0, 0
-- The ids of one step differ only in their last three digits.
local id_start = id_from(args.seed .. clock[1] .. clock[2]):sub(1, -4)

local function new_task(message)
  -- One byte over the limit is enough for the worker to refuse it.
  if #message > args.max_bytes then message = message:sub(1, args.max_bytes + 1) end
  admitted, bytes = admitted + 1, bytes + #message
  return { id = string.format('%s%03x', id_start, admitted), message = message }
end

-- Those of one batch and host are added together. Each that has been is marked `is_added`.
local function add_by_host(tasks, seal)
  local groups, by_name = {}, {}
  for _, task in ipairs(tasks) do
    local host, batch = guess(task.message)
    local name = host .. ' ' .. batch
    if not by_name[name] then
      by_name[name] = { state = { host = host, batch = batch, date = args.date } }
      table.insert(groups, by_name[name])
    end
    table.insert(by_name[name], task)
  end
  for _, group in ipairs(groups) do
    add_new_tasks(group, group.state, seal)
    for _, task in ipairs(group) do task.is_added = true end
  end
end

local function put_back(key, kind, task)
  if kind == 'zset' then return redis.call('ZADD', key, task.score, task.message) end
  redis.call(kind == 'list' and 'LPUSH' or 'SADD', key, task.message)
end

local function admit_from(source, room)
  local key, kind, tasks = source.key, redis.call('TYPE', source.key).ok, {}
  while POPS[kind] and admitted < room and bytes < MAX_BYTES do
    local popped = redis.call(POPS[kind], key, whole(math.min(room - admitted, POPPED_AT_ONCE))) or {}
    if #popped == 0 then break end
    for index = 1, #popped, kind == 'zset' and 2 or 1 do
      tasks[#tasks + 1] = new_task(popped[index])
      if kind == 'zset' then tasks[#tasks].score = popped[index + 1] end
    end
  end
  local added, failure = pcall(add_by_host, tasks, source.seal)
  if not added then
    for index = #tasks, 1, -1 do
      if not tasks[index].is_added then put_back(key, kind, tasks[index]) end
    end
    error(failure)
  end
  if source.seal and length_of(key) == 0 then drop_seal(source) end
end

-- A small batch at the end of a long list need not wait until all before it are sorted.
local function admit_newcomers(source)
  local length = redis.call('TYPE', source.key).ok == 'list' and redis.call('LLEN', source.key) or 0
  local function batch_at(place)
    local message = redis.call('LINDEX', source.key, place)
    if not message or #message > MAX_BYTES / NEWCOMERS then return end
    return select(2, guess(message))
  end
  local name = length > 0 and batch_at(-1)
  if not name or (read_batch(name) and pending_in(read_batch(name)) > 0) then return end
  if batch_at(-NEWCOMERS - 1) == name then return end
  local count = 1
  while count < NEWCOMERS and batch_at(-count - 1) == name do count = count + 1 end
  for _, message in ipairs(redis.call('LRANGE', source.key, -count, -1)) do
    add_by_host({ new_task(message) }, source.seal)
    redis.call('LREM', source.key, -1, message)
  end
end

-- Format 1 had no batches, and kept every task that nobody waits for in this one lane.
local function adopt_backlog()
  local lane = 'backlog'
  for _, host in ipairs(redis.call('ZRANGE', hosts_key(lane), 0, args.count - 1)) do
    while admitted < args.count and bytes < MAX_BYTES do
      local id = redis.call('LINDEX', ready_key(lane, host), 0)
      if not id then redis.call('ZREM', hosts_key(lane), host) break end
      local state, message = state_of(id), redis.call('HGET', KEY.messages, id)
      admitted, bytes, state.batch = admitted + 1, bytes + #message, select(2, guess(message))
      join_batch(state, 0)
      save_state(id, state)
      make_ready(id, state, 'RPUSH')
      redis.call('LPOP', ready_key(lane, host))
    end
  end
end

adopt_backlog()
local sources = unsorted_sources()
local room = args.count
if args.lookahead then room = math.min(room, args.lookahead - redis.call('HLEN', KEY.states)) end
for _, source in ipairs(sources) do
  admit_from(source, source.seal and args.count or args.sealed_only and 0 or room)
  if admitted >= args.count then break end
end
if admitted >= args.count then
  for index = math.max(#sources - 1, 1), #sources do admit_newcomers(sources[index]) end
end
release_batches()
if admitted > 0 then wake_workers() end
return admitted
