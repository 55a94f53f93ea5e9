#!lua flags=allow-oom
-- Count one more fetch of a URL. The counts are in two hashes, and when the newer one is full the
-- older is dropped, so the URLs that are forgotten are the longest idle.
--
-- Keys: 1, the newer hash. 2, the older. 3, the URL's count as format 1 kept it.
-- Arguments: 1, the URL's digest. 2, the most URLs in a hash. 3, the days that a count may be idle.
-- Returns: the URL's total.

local newer, older, format_1 = KEYS[1], KEYS[2], KEYS[3]
local digest, most, idle_days = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local today = math.floor(redis.call('TIME')[1] / 86400)

local known = redis.call('HGET', newer, digest) or redis.call('HGET', older, digest) or ''
local count, day = known:match('(%d+) (%d+)')
if not count or today - day > idle_days then count = redis.call('GETDEL', format_1) or 0 end

redis.call('HSET', newer, digest, string.format('%d %d', count + 1, today))
redis.call('EXPIRE', newer, (idle_days + 1) * 86400)
if redis.call('HLEN', newer) >= most then
  redis.call('UNLINK', older)
  redis.call('RENAME', newer, older)
end
return count + 1
