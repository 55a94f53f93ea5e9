-- Callbacks wait by host, so that a dead address holds up no other.

-- `callback` has a `url`, its `host`, and either a `body` or the name of the `record` that is its body.
local function queue_callback(id, callback)
  callback.queued, callback.tries = math.floor(now), 0
  redis.call('HSET', KEY.callbacks, id, cjson.encode(callback))
  redis.call('ZADD', KEY.callbacks_due .. callback.host, now, id)
  redis.call('ZADD', KEY.callback_hosts, 'LT', now, callback.host)
end
