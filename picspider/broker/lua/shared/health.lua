-- What the fleet knows of a host that has failed lately. A healthy host has no such record.
--
--   state         'down' while it gives no answer, 'slowed' while it refuses most requests
--   since         when that began
--   patient       its tasks wait, spending no attempts. Not so for a host that never answered
--   give_up_at    the earliest time at which its tasks may be failed untried
--   reason, detail, http_code, proxied    of its latest failure
--   witness       a URL that it answered before the trouble
--   failures      probes that have failed since it was last given up on
--   run           how many different tasks have failed since one was last answered
--   skip, skipped_at    the head of its backlog is to go to the back, and when that was last asked
--   check_failed_at     when it last refused a check
--   probes        how many tasks have been sent to probe it
--   next_turn     when the next task may start
--   ended         when its latest trouble ended
--   dead_before   it is given up on, for the tasks that were queued before this time
--   dead_until    after this, it has to be probed again before more of those are failed
--   share         how many of its latest answers were 429 or 503, from 0 to 1
--   answers       the number of answers behind that share
--   refusals, last_refused    how many different URLs it has refused, and the latest
--   credit        refusals that may go uncounted, since other refused tasks later succeeded
--   interval, slowed_at    the milliseconds between its requests, and when they last grew
--   asked_until   the end of its Retry-After, if that is for the whole host

local ANSWERS_WEIGHED = 8
local MOST = 0.501 -- An even split is not most, however it is rounded.
local CREDIT_FOR_A_RECOVERY, MOST_CREDIT = 4, 32
-- A slowed host is sped up quickly to four requests a second, and then with more care.
local BRISK_INTERVAL_MS, SHORTEST_INTERVAL_MS = 250, 2

local function read_health(host)
  local text = redis.call('GET', KEY.health .. host)
  return text and cjson.decode(text)
end

local function update_health(host, health)
  redis.call('SET', KEY.health .. host, cjson.encode(health), 'XX', 'KEEPTTL')
end

local function refuses_most(health) return health.share > MOST end

local function weigh_answer(health, refused)
  health.answers = math.min(health.answers + 1, ANSWERS_WEIGHED)
  health.share = health.share + (refused - health.share) / health.answers
end

local function speed_up(health)
  local interval = health.interval * (health.interval > BRISK_INTERVAL_MS and 0.5 or 0.9)
  health.interval = interval >= SHORTEST_INTERVAL_MS and interval or nil
end

local function note_good_answers(host, health, count)
  local was_held_back = health.state or refuses_most(health)
  if health.state == 'down' and health.patient then health.ended = now end
  for _ = 1, math.min(count, 100) do
    weigh_answer(health, 0)
    if health.interval then speed_up(health) end
  end
  health.state = health.interval and 'slowed' or nil
  health.patient = health.state ~= nil
  health.next_turn = math.min(health.next_turn, now + (health.interval or 0))
  health.failures, health.give_up_at, health.dead_before, health.dead_until = 0, nil, nil, nil
  if was_held_back and not refuses_most(health) then
    health.asked_until = nil
    redis.call('DEL', KEY.pause .. host)
    for _, lane in ipairs(redis.call('HRANDFIELD', KEY.waiting_lanes .. host, 100)) do
      redis.call('ZADD', hosts_key(lane), 'XX', 'LT', now, host)
    end
  end
  if not health.state then redis.call('ZREM', KEY.waiting, host) end
end

-- Workers send their good answers along with whatever else they ask, which costs no round trip.
local function note_answers()
  for host, answers in pairs(args.answers) do
    redis.call('SET', KEY.answered .. host, answers.witness, 'PX', whole(args.lately_ms))
    local health = read_health(host)
    if health then
      note_good_answers(host, health, answers.count)
      health.run = 0
      health.credit = math.min(health.credit + answers.recovered * CREDIT_FOR_A_RECOVERY, MOST_CREDIT)
      update_health(host, health)
    end
  end
end
