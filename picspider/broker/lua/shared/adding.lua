-- Making a task of a message.
--
--#include batches: add_to_batch, read_batch
--#include lanes: join_batch, make_all_ready

local FORMAT = 3

local function id_from(seed)
  local hex = redis.sha1hex(seed)
  return string.format(
    '%s-%s-4%s-a%s-%s',
    hex:sub(1, 8), hex:sub(9, 12), hex:sub(13, 15), hex:sub(16, 18), hex:sub(19, 30)
  )
end

-- With it, whichever page of a batch links to a URL, that URL's task has the same id.
local function salt_of(name, if_new)
  redis.call('HSETNX', KEY.batch .. name, 'salt', if_new)
  return redis.call('HGET', KEY.batch .. name, 'salt')
end

-- Each task has an `id` and a `message`. They share the state.
local function enqueue(tasks, state)
  state.queued, state.format = math.floor(now), state.format or FORMAT
  local ids, messages, states, text = {}, {}, {}, cjson.encode(state)
  for index, task in ipairs(tasks) do
    ids[index] = task.id
    messages[2 * index - 1], messages[2 * index] = task.id, task.message
    states[2 * index - 1], states[2 * index] = task.id, text
  end
  redis.call('HSET', KEY.messages, unpack(messages))
  make_all_ready(ids, state, 'RPUSH')
  redis.call('HSET', KEY.states, unpack(states))
end

local function add_new_tasks(tasks, state, seal)
  join_batch(state, seal, #tasks)
  local added, failure = pcall(enqueue, tasks, state)
  if not added then
    -- A script that fails is not undone.
    add_to_batch(read_batch(state.batch), 'total', -#tasks)
    error(failure)
  end
end

-- For a task that may have been added before, by a call whose answer was lost.
local function add_task(id, message, state, seal)
  if redis.call('HEXISTS', KEY.states, id) == 1 then return end
  add_new_tasks({ { id = id, message = message } }, state, seal)
end
