#!lua flags=no-writes
-- Each line of ARGV[1] has offsets, as bloom_set.lua takes them. Returns a digit for each line: 1 if
-- all those bits of the filter are set, else 0.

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
