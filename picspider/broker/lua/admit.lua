-- Move messages from the start key to their hosts' ready queues, fixing each one's id and date.

-- Redis serves nobody else during a script, so this one is bounded in bytes as well as in messages.
local MAX_BYTES = 8 * 1024 * 1024

local start_type = redis.call('TYPE', KEY.start).ok
local pop = ({
  list = function() return redis.call('LPOP', KEY.start) end,
  set = function() return redis.call('SPOP', KEY.start) end,
  zset = function() return unpack(redis.call('ZPOPMAX', KEY.start)) end,
})[start_type]

local function put_back(message, score)
  if start_type == 'zset' then return redis.call('ZADD', KEY.start, score, message) end
  return redis.call(start_type == 'list' and 'LPUSH' or 'SADD', KEY.start, message)
end

-- Right for ordinary URLs. The worker reads the URL as a browser does, and refiles the others.
local function guess_host(message)
  local url = message
  if message:find('^%s*{') then
    local ok, task = pcall(cjson.decode, message)
    if not ok then return '' end
    url = type(task.queueItem) == 'table' and task.queueItem.url or task.url
  end
  local authority = type(url) == 'string' and url:match('^%s*%a+://([^/?#]*)') or ''
  if #authority > 300 then return '' end
  return authority:match('[^@]*$'):match('^[%w._:%[%]-]*'):lower()
end

local function new_id(number)
  local hex = redis.sha1hex(args.seed .. clock[1] .. clock[2] .. ':' .. number)
  return string.format(
    '%s-%s-4%s-a%s-%s',
    hex:sub(1, 8), hex:sub(9, 12), hex:sub(13, 15), hex:sub(16, 18), hex:sub(19, 30)
  )
end

local room = pop and args.count or 0
if args.lookahead then room = math.min(room, args.lookahead - redis.call('HLEN', KEY.states)) end
local admitted, bytes = 0, 0
while admitted < room and bytes < MAX_BYTES do
  local message, score = pop()
  if not message then break end
  -- One byte over the limit is enough for the worker to refuse it.
  if #message > args.max_bytes then message = message:sub(1, args.max_bytes + 1) end
  admitted, bytes = admitted + 1, bytes + #message
  local state = { host = guess_host(message), date = args.date }
  local added, failure = pcall(add_task, new_id(admitted), message, state)
  if not added then
    -- A script that fails is not undone.
    put_back(message, score)
    error(failure)
  end
end
if admitted > 0 then wake_workers() end
return admitted
