-- Count a page of this queue's kept failures by what they have in common.
--
-- Keys: failed.
-- Arguments:
--   start, count  the page, as XRANGE takes it
-- Returns: nothing at the end. Else the last entry's id, and as JSON a list of { batch, reason,
--   code, host, repeatable, count }.

local page = redis.call('XRANGE', KEY.failed, args.start, '+', 'COUNT', args.count)
if #page == 0 then return end

local groups, by_name = {}, {}
for _, entry in ipairs(page) do
  local failure, flat = {}, entry[2]
  for index = 1, #flat, 2 do failure[flat[index]] = flat[index + 1] end
  local code = failure.reason == 'status' and failure.code or ''
  local group = { failure.batch or '', failure.reason, code, failure.host, failure.repeatable }
  local name = table.concat(group, '\0')
  if not by_name[name] then
    by_name[name] = group
    table.insert(groups, group)
  end
  by_name[name][6] = (by_name[name][6] or 0) + 1
end
return { page[#page][1], cjson.encode(groups) }
