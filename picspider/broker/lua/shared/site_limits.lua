-- A host's limits, from the site rules and the settings. broker/sites.py lays out `args.sites`.

local NO_LIMITS = {}
local limits_found = {}

-- Each limit comes from the closest rule that has it. The hosts of a named rule share it.
local function limits_of(host)
  -- With no host it is a `data:` picture, or a bad message, which asks no site.
  if host == '' or not args.sites then return NO_LIMITS end
  if limits_found[host] then return limits_found[host] end
  local limits, hostname = {}, host:gsub(':%d+$', '')
  local function apply(rule)
    if not rule then return end
    if rule.interval and not limits.interval then limits.interval, limits.rate_name = rule.interval, rule.name or host end
    if rule.concurrency and not limits.slots then limits.slots, limits.slots_name = rule.concurrency, rule.name or host end
    if limits.paused == nil then limits.paused = rule.paused end
  end
  apply(args.sites.exact[host])
  apply(args.sites.exact[hostname])
  for _, rule in ipairs(args.sites.patterns) do
    if hostname:find(rule.pattern) or host:find(rule.pattern) then apply(rule) end
  end
  limits_found[host] = limits
  return limits
end

-- Downloads under rules of concurrency, by the rule's name: this worker's, and the others'.
local own_slots, others_slots = {}, {}

local function take_slots(host, count)
  local name = limits_of(host).slots_name
  if name and count > 0 then own_slots[name] = (own_slots[name] or 0) + count end
end

local function free_slots(limits)
  return limits.slots - (own_slots[limits.slots_name] or 0) - (others_slots[limits.slots_name] or 0)
end

-- A worker claims whenever a download ends, so what it said at its latest claim is up to date.
local function read_slots()
  for host, count in pairs(args.downloading) do take_slots(host, count) end
  local reports = redis.call('HGETALL', KEY.site_slots)
  for index = 1, #reports, 2 do
    local report = cjson.decode(reports[index + 1])
    if report.ends < now then
      redis.call('HDEL', KEY.site_slots, reports[index])
    elseif reports[index] ~= args.worker then
      for name, count in pairs(report.slots) do others_slots[name] = (others_slots[name] or 0) + count end
    end
  end
end

local function report_slots()
  if not next(own_slots) then return redis.call('HDEL', KEY.site_slots, args.worker) end
  local report = { ends = math.ceil(now + args.lease_ms), slots = own_slots }
  redis.call('HSET', KEY.site_slots, args.worker, cjson.encode(report))
end
