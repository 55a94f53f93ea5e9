#!lua flags=no-writes
-- Ask the Bloom filter whether it may hold some members.
--
-- Keys: 1, the filter's bits.
-- Arguments: 1, a line for each member, of its bits' offsets with spaces between them.
-- Returns: a digit for each line, 1 if all those bits are set and else 0.

local answers = {}
for line in ARGV[1]:gmatch('[^\n]+') do
  local answer = '1'
  for offset in line:gmatch('%d+') do
    if redis.call('GETBIT', KEYS[1], offset) == 0 then
      answer = '0'
      break
    end
  end
  answers[#answers + 1] = answer
end
return table.concat(answers)
