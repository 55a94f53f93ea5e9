-- Read or write a session's cookies. Either renews the session.
--
-- Keys: session, session_uses.
-- Arguments:
--   session, seconds  its digest, and how long it may be idle
--   changed           pairs of an identity and a cookie. Without this it reads
--   gone, used        the identities of those that were removed, and of those that were sent
--   most              how many it keeps
-- Returns: the cookies, if it reads.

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
