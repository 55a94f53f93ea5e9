-- Note how callbacks went, and hand out those that are due.
--
-- Keys: callback_hosts, callbacks, callbacks_due, callbacks_resting.
-- Arguments:
--   results               each has an `id`, and whether it was `sent`
--   room, per_host, busy  how many the sender can take, in all and for one host, and what it has by
--                         host
--   lease_ms              when one that is handed out comes due again, in case its sender dies
-- Returns: a list of id, callback, id, callback, and so on; and how many were given up.

local FIRST_WAIT_MS, LONGEST_WAIT_MS, GIVE_UP_MS = 2000, 3600 * 1000, 24 * 3600 * 1000
-- After a failure, so that a dead address with a million callbacks costs the workers little.
local HOST_REST_MS = 250
local DROP_AT_ONCE = 50

local function due_key(host) return KEY.callbacks_due .. host end

local function read_callback(id)
  local text = redis.call('HGET', KEY.callbacks, id)
  return text and cjson.decode(text)
end

local function drop(id, host)
  redis.call('ZREM', due_key(host), id)
  redis.call('HDEL', KEY.callbacks, id)
end

local function refile(host, not_before)
  local first = redis.call('ZRANGE', due_key(host), 0, 0, 'WITHSCORES')[2]
  if not first then return redis.call('ZREM', KEY.callback_hosts, host) end
  redis.call('ZADD', KEY.callback_hosts, math.max(first, not_before), host)
end

local given_up = 0

local function give_up_if_old(id, callback)
  if now - callback.queued < GIVE_UP_MS then return false end
  drop(id, callback.host)
  given_up = given_up + 1
  return true
end

local function note_failure(id, callback)
  -- An address that has failed for a day may have more callbacks than could ever be tried.
  if callback.tries > 0 then
    for _, other in ipairs(redis.call('ZRANGE', due_key(callback.host), 0, DROP_AT_ONCE - 1)) do
      if other ~= id and not give_up_if_old(other, read_callback(other)) then break end
    end
    if give_up_if_old(id, callback) then return end
  end
  local wait = math.min(FIRST_WAIT_MS * 3 ^ callback.tries, LONGEST_WAIT_MS)
  callback.tries = callback.tries + 1
  redis.call('HSET', KEY.callbacks, id, cjson.encode(callback))
  redis.call('ZADD', due_key(callback.host), now + wait, id)
end

for _, result in ipairs(args.results) do
  local callback = read_callback(result.id)
  if callback then
    if result.sent then drop(result.id, callback.host) else note_failure(result.id, callback) end
    local rests = not result.sent and now + HOST_REST_MS
    if rests then redis.call('SET', KEY.callbacks_resting .. callback.host, rests, 'PX', HOST_REST_MS) end
    refile(callback.host, rests or now)
  end
end

local handed, room = {}, args.room
for _, host in ipairs(redis.call('ZRANGEBYSCORE', KEY.callback_hosts, '-inf', now, 'LIMIT', 0, room)) do
  local rests = tonumber(redis.call('GET', KEY.callbacks_resting .. host))
  local wanted = rests and 0 or math.min(room, args.per_host - (args.busy[host] or 0))
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', due_key(host), '-inf', now, 'LIMIT', 0, math.max(wanted, 0))) do
    redis.call('ZADD', due_key(host), now + args.lease_ms, id)
    table.insert(handed, id)
    table.insert(handed, redis.call('HGET', KEY.callbacks, id))
    room = room - 1
  end
  refile(host, rests or now)
end
return { handed, given_up }
