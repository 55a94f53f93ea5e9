#!lua
-- Add members to the Bloom filter.
--
-- Keys: 1, the filter's bits.
-- Arguments: 1, the offsets of the bits to set, with spaces between them. They stay text, because
--   Redis 7.2.0 to 7.2.4 would pass 100000000 on as 1e+8.
-- Returns: nothing.

-- Lua can't pass a call more than about 8,000 arguments.
local MOST_WORDS = 4000

local words, count = {}, 0
for offset in ARGV[1]:gmatch('%d+') do
  if count == MOST_WORDS then
    redis.call('BITFIELD', KEYS[1], unpack(words))
    count = 0
  end
  words[count + 1], words[count + 2], words[count + 3], words[count + 4] = 'SET', 'u1', offset, '1'
  count = count + 4
end
redis.call('BITFIELD', KEYS[1], unpack(words, 1, count))
