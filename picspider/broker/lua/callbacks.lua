-- Callbacks wait by host, so that a dead address holds up no other.

-- `callback` has a `url`, and either a `body` or the name of the `record` that is its body.
local function queue_callback(id, callback)
  callback.host, callback.queued, callback.tries = guess_host(callback.url), math.floor(now), 0
  redis.call('HSET', KEY.callbacks, id, cjson.encode(callback))
  redis.call('ZADD', KEY.callbacks_due .. callback.host, now, id)
  redis.call('ZADD', KEY.callback_hosts, 'LT', now, callback.host)
end
