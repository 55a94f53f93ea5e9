#!lua
-- Set the filter's bits at each list of offsets in ARGV[1].
-- They are passed as text, because Redis 7.2.0 to 7.2.4 would pass 100000000 on as 1e+8.

for _, offsets in ipairs(cjson.decode(ARGV[1])) do
  local words = {}
  for index, offset in ipairs(offsets) do
    local at = index * 4
    words[at - 3], words[at - 2], words[at - 1], words[at] = 'SET', 'u1', string.format('%d', offset), '1'
  end
  redis.call('BITFIELD', KEYS[1], unpack(words))
end
