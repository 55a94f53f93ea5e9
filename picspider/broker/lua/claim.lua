-- Hand a worker the tasks that can start now, under its lease.
--#include serve_teams
--#include serve_suspects
--#include start_keys

local function promote_waiting_tasks()
  local ids = redis.call('ZRANGEBYSCORE', KEY.delayed, '-inf', now, 'LIMIT', 0, AT_ONCE)
  if #ids > 0 then redis.call('ZREM', KEY.delayed, unpack(ids)) end
  for _, id in ipairs(args.unpark and redis.call('LPOP', KEY.parked, AT_ONCE) or {}) do
    table.insert(ids, id)
  end
  for index = #ids, 1, -1 do make_ready_again(ids[index], state_of(ids[index])) end
  come_back_at(redis.call('ZRANGE', KEY.delayed, 0, 0, 'WITHSCORES')[2])
end

redis.call('ZADD', KEY.workers, now + args.lease_ms, args.worker)
note_answers()
-- No task starts under rules that have been changed. The worker reads them, and claims again.
if (redis.call('GET', KEY.sites_version) or '') ~= args.sites_version then return end

-- Most claims find none of these, and one question spares a dozen.
local has_special_tasks = redis.call(
  'EXISTS', KEY.delayed, KEY.parked, KEY.suspects, KEY.suspect_groups, KEY.resting, KEY.cancelled_lanes, hosts_key('fast')
) > 0 or args.group > 0

local room = args.backlog_room
if args.downloading then read_slots() end
if has_special_tasks then
  promote_waiting_tasks()
  room = room - serve_lane({ name = 'fast' }, args.fast_room, args.busy_fast)
  if room > 0 and serve_suspects(room) then room = 0 end
  if room > 0 then
    wake_resting_batches()
    room = room - serve_cancelled(math.min(math.ceil(room / 2), CANCELLED_AT_ONCE))
  end
end
local has_more = room > 0 and serve_teams(room)
if args.downloading then report_slots() end

local must_admit = redis.call('EXISTS', KEY.seals, hosts_key('backlog'))
return {
  tickets,
  math.ceil(math.max(next_turn - now, 0)),
  must_admit > 0 and count_unsorted() + redis.call('EXISTS', hosts_key('backlog')) or length_of(KEY.start),
  redis.call('HLEN', KEY.states),
  must_admit,
  has_more and 1 or 0,
}
