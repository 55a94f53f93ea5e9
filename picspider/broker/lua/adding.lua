-- Making a task of a message.
--#include lanes

local FORMAT = 3
local MAX_NAME_BYTES = 1000
local UTF8_SEQUENCES = {
  '[\194-\223][\128-\191]', '\224[\160-\191][\128-\191]', '\237[\128-\159][\128-\191]',
  '[\225-\236\238\239][\128-\191][\128-\191]', '\240[\144-\191][\128-\191][\128-\191]',
  '[\241-\243][\128-\191][\128-\191][\128-\191]', '\244[\128-\143][\128-\191][\128-\191]',
}

local function is_utf8(text)
  if batches_read[text] or not text:find('[\128-\255]') then return true end
  for _, sequence in ipairs(UTF8_SEQUENCES) do text = text:gsub(sequence, '_') end
  return not text:find('[\128-\255]')
end

local function as_name(value)
  if type(value) == 'number' and value % 1 == 0 and math.abs(value) < 2 ^ 53 then return whole(value) end
  return type(value) == 'string' and value ~= '' and value
end

-- A message's host and batch, as contract/ reads them. A worker refiles the few that it gets wrong.
local function guess(message)
  message = message:sub(1, 3) == '\239\187\191' and message:sub(4) or message
  if not message:find('^%s*{') then return guess_host(message), args.default_batch end
  local ok, task = pcall(cjson.decode, message)
  if not ok then return '', args.default_batch end
  local name = as_name(task.batch)
  if not name or #name > MAX_NAME_BYTES then name = as_name(task.bucket) or args.default_batch end
  if #name > MAX_NAME_BYTES then name = redis.sha1hex(name) end
  local url = type(task.queueItem) == 'table' and task.queueItem.url or task.url
  return guess_host(url), is_utf8(name) and name or args.default_batch
end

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
  state.batch = state.batch or select(2, guess(message))
  add_new_tasks({ { id = id, message = message } }, state, seal)
end
