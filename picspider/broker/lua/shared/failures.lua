-- The failed tasks that are kept for a retry, and their totals.

local function count_failure(failure, change)
  local groups = {
    [KEY.failed_hosts] = failure.reason .. ' ' .. failure.host,
    [KEY.failed_reasons] = failure.reason,
    [KEY.failed_statuses] = failure.reason == 'status' and failure.code or nil,
  }
  for key, member in pairs(groups) do
    if tonumber(redis.call('ZINCRBY', key, change, member)) <= 0 then
      redis.call('ZREM', key, member)
    end
  end
  redis.call('HINCRBY', KEY.counts, 'failed_bytes', whole(change * (failure.size or 0)))
end

local function keep_failure(task, message, batch)
  local size = #message + #task.bucket
  redis.call(
    'XADD', KEY.failed, '*', 'reason', task.reason, 'host', task.host, 'bucket', task.bucket,
    'id', task.id, 'repeatable', task.repeatable and 1 or 0, 'size', whole(size),
    'code', task.code, 'record', task.record,
    'batch', batch and batch.name or '', 'number', whole(batch and batch.number or 0), 'message', message
  )
  count_failure({ reason = task.reason, host = task.host, code = task.code, size = size }, 1)
end

-- False if it is not kept any longer. Format 1 had no `size`, `code`, `record` or batch.
local function read_failure(entry)
  local found = redis.call('XRANGE', KEY.failed, entry, entry)[1]
  if not found then return false end
  local failure, flat = { entry = entry }, found[2]
  for index = 1, #flat, 2 do failure[flat[index]] = flat[index + 1] end
  return failure
end

local function forget_failure(failure)
  redis.call('XDEL', KEY.failed, failure.entry)
  count_failure(failure, -1)
end

-- How many more are kept than may be, and how many bytes more.
local function surplus_failures()
  local bytes = tonumber(redis.call('HGET', KEY.counts, 'failed_bytes')) or 0
  return redis.call('XLEN', KEY.failed) - args.failures_kept, bytes - args.failure_bytes
end
