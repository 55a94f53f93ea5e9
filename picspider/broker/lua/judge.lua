-- Add a failed attempt to its host's health, and say whose fault it was. queues/health.py has the
-- same rules for a queue in memory.
--
-- Keys: answered, health, pause, and those of its includes.
-- Arguments:
--   failure               what went wrong, where and how long ago
--   patience_ms           how long tasks wait for a host that is down
--   lately_ms, memory_ms  how long a host's health is kept, with and without waiting tasks
-- Returns: a verdict from queues/verdicts.py; the host; a URL to check it with, if the verdict asks
--   for that; and 1 if many tasks have failed in a row.
--
--#include health: ANSWERS_WEIGHED, weigh_answer, note_answers, note_good_answers, read_health
--#include health: refuses_most

local failure = args.failure
local began = now - failure.age_ms

-- A host that never answered is given up on after this many failed probes, over at least this long.
local DEAD_FAILURES, DEAD_MS = 16, 9000
-- Or after this long with no connection, which is two attempts at a host that drops every packet.
local SILENT_MS = 19000
local VERDICT_MS = 30000
local SLOWED_REFUSALS = 3
-- This many different tasks, failing with no answer between, are a run of bad URLs or an outage.
local RUN = 4
local CHECK_AGAIN_MS = 5000
local FIRST_INTERVAL_MS, LONGEST_INTERVAL_MS = 25, 4000
-- How long a Retry-After holds the whole host: on one URL's word, and on that of neighbours in
-- the queue. It holds in full once a task from elsewhere in the backlog has been told the same.
local ONE_URL_HOLD_MS, NEIGHBOURS_HOLD_MS = 3000, 10000

note_answers()
-- A redirect may lead to a host that is known in its own right.
local host = failure.host
if failure.last_host and redis.call('EXISTS', KEY.answered .. failure.last_host) == 1 then
  host = failure.last_host
end
local answered = redis.call('GET', KEY.answered .. host)
local health = read_health(host) or {
  -- The good answers of a host with no record are not counted, so a few are assumed.
  answers = answered and 4 or 0,
  share = 0, refusals = 0, credit = 0, failures = 0, probes = 0, run = 0, next_turn = 0,
}
local is_same_route = health.state and health.proxied == failure.proxied
local witness = answered and answered:match(failure.proxied and '^proxy (.*)' or '^direct (.*)')
  or is_same_route and health.witness

if failure.is_first and not failure.check then
  health.run = health.run + 1
  if health.run >= RUN and began >= (health.skipped_at or 0) then
    health.skip, health.skipped_at = true, now
  end
end
-- A front page says little of the API behind it.
if witness and failure.has_weak_witness and health.run >= 2 * RUN then failure.check = 'failed' end

local function is_given_up() return is_same_route and failure.queued < (health.dead_before or 0) end

local function give_up()
  health.dead_before, health.dead_until = began, now + VERDICT_MS
  health.patient, health.witness, health.failures, health.give_up_at = false, nil, 0, now
  health.next_turn = now
  redis.call('DEL', KEY.answered .. host)
end

local function blame_host(state, patient)
  if not health.state then health.since = began end
  if not health.give_up_at then
    health.patient = patient and args.patience_ms > 0
    local is_slow = health.patient or failure.is_route_in_doubt
    health.give_up_at = began + (is_slow and args.patience_ms or DEAD_MS)
  end
  health.state, health.proxied, health.witness = state, failure.proxied, witness or nil
  health.reason, health.detail, health.http_code = failure.reason, failure.detail, failure.http_code
  health.failures, is_same_route = health.failures + (failure.probe and 1 or 0), true
  if health.patient then
    if began >= health.give_up_at then give_up() end
  else
    local is_silent = failure.unsent and now - health.since >= SILENT_MS
    if (is_silent or health.failures >= DEAD_FAILURES) and now >= health.give_up_at then give_up() end
  end
  return is_given_up() and 'give_up' or health.patient and 'wait' or 'count'
end

-- Tasks that were turned away and later answered show that the host turns away good URLs too.
local function spend_credit()
  if not (failure.was_turned_away and health.credit > 0) then return false end
  health.credit = health.credit - 1
  return true
end

local function judge_silence()
  if failure.check == 'passed' then note_good_answers(host, health, 1) end
  if began < (health.ended or 0) then return 'excuse' end
  if failure.check == 'passed' then return spend_credit() and 'excuse' or 'count' end
  if is_given_up() then return 'give_up' end
  if witness then
    -- A URL that was never sent can't be at fault, unless its scheme is.
    local origin = failure.origin .. '/'
    local is_plain = failure.unsent and witness:sub(1, #origin) == origin
    if not (is_plain or failure.check) then return 'check' end
    return blame_host('down', true)
  end
  -- It answers by the other route; or a short time-out may be all that is wrong.
  if answered or not (failure.telling or is_same_route) then return 'count' end
  return blame_host('down', false)
end

local function obey_retry_after()
  local hold = failure.retry_after_ms
  if health.refusals > 1 then health.asked_until = now + hold end
  if not failure.probe then
    hold = math.min(hold, health.refusals > 1 and NEIGHBOURS_HOLD_MS or ONE_URL_HOLD_MS)
  end
  if hold > 0 and now + hold > (tonumber(redis.call('GET', KEY.pause .. host)) or 0) then
    redis.call('SET', KEY.pause .. host, now + hold, 'PX', whole(hold))
  end
  if health.interval and hold < failure.retry_after_ms then
    health.interval = math.max(health.interval, 1000)
  end
end

local function judge_refusal()
  if failure.check == 'passed' then
    note_good_answers(host, health, ANSWERS_WEIGHED)
    return 'count'
  end
  local has_credit = spend_credit()
  -- With no other task's answer to compare it to, ask for a URL that worked.
  local is_in_doubt = not has_credit and (failure.was_turned_away or failure.is_last or health.run >= RUN)
  local has_just_failed = refuses_most(health) and now - (health.check_failed_at or 0) < CHECK_AGAIN_MS
  if is_in_doubt and witness and not (failure.check or has_just_failed) then return 'check' end

  if failure.check then health.check_failed_at = now end
  if failure.check or (health.state == 'down' and health.patient) then
    health.share, health.refusals = 1, math.max(health.refusals, SLOWED_REFUSALS)
  elseif has_credit then
    weigh_answer(health, 1)
  elseif not failure.was_turned_away and failure.url ~= health.last_refused then
    health.refusals, health.last_refused = health.refusals + 1, failure.url
    weigh_answer(health, 1)
  end
  local verdict = has_credit and 'excuse' or 'count'
  if not refuses_most(health) then return verdict end

  health.http_code = failure.http_code
  if health.refusals >= SLOWED_REFUSALS then
    -- Requests that left before the last slowing say nothing of whether it was enough.
    if began >= (health.slowed_at or 0) or not health.interval then
      local doubled = math.max((health.interval or 0) * 2, FIRST_INTERVAL_MS)
      health.interval, health.slowed_at = math.min(doubled, LONGEST_INTERVAL_MS), now
    end
    verdict = blame_host('slowed', true)
  end
  if failure.retry_after_ms then obey_retry_after() end
  return verdict
end

local verdict = (failure.is_refusal and judge_refusal or judge_silence)()
local kept_ms = math.max((health.give_up_at or now) - now, 0)
  + (health.patient and args.lately_ms or args.memory_ms)
redis.call('SET', KEY.health .. host, cjson.encode(health), 'PX', whole(kept_ms))
return { verdict, host, verdict == 'check' and witness or '', health.run >= RUN and 1 or 0 }
