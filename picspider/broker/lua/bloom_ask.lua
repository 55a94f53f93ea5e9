#!lua flags=no-writes
-- For each list of offsets in ARGV[1]: 1 if all those bits of the filter are set, else 0.

local answers = {}
for member, offsets in ipairs(cjson.decode(ARGV[1])) do
  answers[member] = 1
  for _, offset in ipairs(offsets) do
    if redis.call('GETBIT', KEYS[1], string.format('%d', offset)) == 0 then
      answers[member] = 0
      break
    end
  end
end
return answers
