-- The failed tasks that are kept for `picspider retry`, and their totals.

local function count_failure(reason, host, change, size)
  local groups = { [KEY.failed_hosts] = reason .. ' ' .. host, [KEY.failed_reasons] = reason }
  for key, member in pairs(groups) do
    if tonumber(redis.call('ZINCRBY', key, change, member)) <= 0 then
      redis.call('ZREM', key, member)
    end
  end
  return redis.call('HINCRBY', KEY.counts, 'failed_bytes', whole(change * size))
end

local function keep_failure(task, message)
  local size = #message + #task.bucket
  redis.call(
    'XADD', KEY.failed, '*', 'reason', task.reason, 'host', task.host, 'bucket', task.bucket,
    'id', task.id, 'repeatable', task.repeatable and 1 or 0, 'size', whole(size), 'message', message
  )
  count_failure(task.reason, task.host, 1, size)
end

-- Returns the bytes that are still kept. Format 1 had no `size`, and its entries are not counted.
local function forget_failure(entry)
  local fields = entry[2]
  redis.call('XDEL', KEY.failed, entry[1])
  return count_failure(fields[2], fields[4], -1, fields[11] == 'size' and fields[12] or 0)
end
