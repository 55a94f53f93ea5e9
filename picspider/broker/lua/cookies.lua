-- Read a session's cookies or, given `changed`, write them. Either renews the session.

local jar, uses = KEY.session .. args.session, KEY.session_uses .. args.session

local function remove(identity)
  redis.call('HDEL', jar, identity)
  redis.call('ZREM', uses, identity)
end

if args.changed then
  for _, identity in ipairs(args.gone) do remove(identity) end
  for _, cookie in ipairs(args.changed) do
    redis.call('HSET', jar, cookie[1], cookie[2])
    redis.call('ZADD', uses, now, cookie[1])
  end
  for _, identity in ipairs(args.used) do redis.call('ZADD', uses, 'XX', now + 1, identity) end
  for _, identity in ipairs(redis.call('ZRANGE', uses, 0, -args.most - 1)) do remove(identity) end
end
redis.call('EXPIRE', jar, whole(args.seconds))
redis.call('EXPIRE', uses, whole(args.seconds))
return args.changed and {} or redis.call('HVALS', jar)
