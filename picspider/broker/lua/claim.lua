-- Hand a worker the tasks that can start now, under its lease.
--#include serve_batches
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

promote_waiting_tasks()
if args.downloading then read_slots() end
local backlog_room = args.backlog_room - serve_lane({ name = 'fast' }, args.fast_room, args.busy_fast)
local has_more = backlog_room > 0 and not serve_suspects(backlog_room) and serve_batches(backlog_room)
if args.downloading then report_slots() end

return {
  tickets,
  math.ceil(math.max(next_turn - now, 0)),
  count_unsorted() + redis.call('EXISTS', hosts_key('backlog')),
  redis.call('HLEN', KEY.states),
  redis.call('EXISTS', KEY.seals, hosts_key('backlog')),
  has_more and 1 or 0,
}
