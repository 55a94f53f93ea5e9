-- Read or note what `engine: auto` knows of one kind of page.
--
-- Its key holds -1 if such pages need the browser, and else how many more may be taken as they
-- come. What is over `between_checks` is the number of renders that have yet to agree.
--
-- Keys: page_kind.
-- Arguments:
--   kind                     its digest
--   needs_browser            a finding to note. Without this it reads
--   renders, between_checks  how many renders must agree, and how many pages pass between two
--                            checks
--   seconds                  how long a finding is kept
-- Returns: if it reads, what this page is to be taken for: `new`, `scripted`, `doubtful` or
--   `plain`.

local key = KEY.page_kind .. args.kind
local left = tonumber(redis.call('GET', key))

if args.needs_browser == nil then
  if not left then return 'new' end
  if left < 0 then return 'scripted' end
  if left > args.between_checks then return 'doubtful' end
  -- The others go on while one is checked.
  redis.call('SET', key, left == 0 and args.between_checks or left - 1, 'KEEPTTL')
  return left > 0 and 'plain' or 'doubtful'
end
if args.needs_browser or not left or left >= 0 then
  left = math.max((left or args.between_checks + args.renders) - 1, args.between_checks)
  redis.call('SET', key, args.needs_browser and -1 or left, 'EX', whole(args.seconds))
end
