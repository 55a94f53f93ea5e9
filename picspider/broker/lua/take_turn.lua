-- Let one request that is no task go to a host, if the site rules and the settings allow it now.
--
-- Keys: rate, sites_version, and those of its includes.
-- Arguments:
--   host                   that host
--   needs_slot             whether it also needs one of its rule's slots, or else of the worker's
--                          own
--   per_host, downloading  the worker's slots for one host, and its downloads by host
--   sites, sites_version   the site rules, and the version that it has read
-- Returns: 0 if it may go, else the milliseconds to wait, or nothing if the rules have changed.
--
--#include site_limits: free_slots, limits_of, read_slots, report_slots, take_slots

local LOOK_AGAIN_MS, SLOT_AGAIN_MS = 500, 20

if (redis.call('GET', KEY.sites_version) or '') ~= args.sites_version then return end
local limits = limits_of(args.host)
if limits.paused then return LOOK_AGAIN_MS end

if args.needs_slot and limits.slots then
  read_slots()
  if free_slots(limits) < 1 then return SLOT_AGAIN_MS end
elseif args.needs_slot and (args.downloading[args.host] or 0) >= args.per_host then
  return SLOT_AGAIN_MS
end

if limits.interval then
  local key = KEY.rate .. limits.rate_name
  local turn = tonumber(redis.call('GET', key)) or now
  -- A turn much further off than one interval was set under a slower rule.
  if turn > now and turn <= now + 2 * limits.interval then
    return math.ceil(math.min(turn - now, LOOK_AGAIN_MS))
  end
  redis.call('SET', key, now + limits.interval, 'PX', whole(limits.interval + 1000))
end

if args.needs_slot and limits.slots then
  take_slots(args.host, 1)
  report_slots()
end
return 0
