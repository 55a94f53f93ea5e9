-- Give tasks back: at once, after a delay or until a proxy returns. Their host may be paused too.

for _, task in ipairs(args.tasks) do
  if task.pause_ms > 0 then
    local key = pause_key(task.state.host)
    if now + task.pause_ms > (tonumber(redis.call('GET', key)) or 0) then
      redis.call('SET', key, now + task.pause_ms, 'PX', task.pause_ms)
    end
  end
  if redis.call('SREM', held_key(args.worker), task.id) == 1 then
    redis.call('HSET', STATES, task.id, cjson.encode(task.state))
    if task.park then
      redis.call('RPUSH', PARKED, task.id)
    elseif task.delay_ms > 0 then
      redis.call('ZADD', DELAYED, now + task.delay_ms, task.id)
    else
      make_ready(task.id, task.state, 'LPUSH')
    end
  end
end
wake_workers()
