-- Hand a worker the tasks that can start now, under its lease.
--
-- Waiting callers go first, then suspects and cancelled tasks, and then the backlog. That is shared
-- out by team (serve_teams), by batch (serve_batches), by host (serve_lane), and within each host's
-- limits (serve_host).
--
-- Keys: cancelled_lanes, delayed, parked, resting, seals, sites_version, start, states,
--   suspect_groups, suspects, workers, and those of its includes.
-- Arguments:
--   worker, lease_ms         who claims, and for how long
--   fast_room, backlog_room  how many tasks it can take, for waiting callers and in all
--   slots, per_host          its downloads at once, in all and for one host
--   busy, busy_fast          its downloads by host, and those of them for waiting callers
--   busy_batches             its downloads by batch
--   downloading              its downloads by host, if a site rule limits concurrency
--   group, suspects          the size of the group of suspects that it is trying, and how many it
--                            holds
--   holds_backlog            whether it holds ordinary tasks
--   unpark                   whether a proxy has returned
--   sites, sites_version     the site rules, and the version that it has read
--   answers, lately_ms       the hosts that have answered it, for their health
-- Returns: nothing if the site rules have changed. Else a list of: the tickets, as id, state,
--   message, and so on; the milliseconds until more may start; the number of unsorted messages; the
--   number of sorted tasks; whether sorting is urgent; whether more could have started.
--
--#include health: note_answers
--#include lanes: make_ready_again
--#include serve_batches: CANCELLED_AT_ONCE, serve_cancelled, wake_resting_batches
--#include serve_host: AT_ONCE, tickets
--#include serve_lane: come_back_at, ms_until_next_turn, serve_lane
--#include serve_suspects: serve_suspects
--#include serve_teams: serve_teams
--#include site_limits: read_slots, report_slots
--#include start_keys: count_unsorted, length_of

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
  ms_until_next_turn(),
  must_admit > 0 and count_unsorted() + redis.call('EXISTS', hosts_key('backlog')) or length_of(KEY.start),
  redis.call('HLEN', KEY.states),
  must_admit,
  has_more and 1 or 0,
}
