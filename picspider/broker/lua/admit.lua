-- Move messages from the start key to their hosts' ready queues, fixing each one's id and date.

-- Redis serves nobody else during a step, so a step is bounded in bytes as well as in messages.
local MAX_BYTES = 8 * 1024 * 1024

local pop = ({
  list = function() return redis.call('LPOP', args.start_key) end,
  set = function() return redis.call('SPOP', args.start_key) end,
  zset = function() return redis.call('ZPOPMAX', args.start_key)[1] end,
})[redis.call('TYPE', args.start_key).ok]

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

local room = pop and math.min(args.count, args.lookahead - redis.call('HLEN', STATES)) or 0
local admitted, bytes = 0, 0
while admitted < room and bytes < MAX_BYTES do
  local message = pop()
  if not message then break end
  -- One byte over the limit is enough for the worker to refuse it.
  if #message > args.max_bytes then message = message:sub(1, args.max_bytes + 1) end
  admitted, bytes = admitted + 1, bytes + #message
  add_task(new_id(admitted), message, { host = guess_host(message), date = args.date })
end
if admitted > 0 then wake_workers() end
return admitted
