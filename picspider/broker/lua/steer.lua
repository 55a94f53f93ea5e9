-- Make, change, close, pause, resume or cancel a batch. Each takes the same time at any size.
--
-- Keys: all_sealed, batch, batch_queues, batches_awaiting, batches_idle, batches_retrying,
--   cancelled_lanes, wake, and those of its includes.
-- Arguments:
--   name                      the batch
--   action                    `set`, `close`, `pause`, `resume`, `cancel` or `end_retry`
--   priority, callback, callback_host
--                             what to set
--   queues                    every spider's `start` key and `lanes`, for sealing
-- Returns: the batch as JSON, or nothing if there is none.
--
--#include batches: batch_as_json, change_batch, forget_idle_batches, make_batch, next_serial
--#include batches: note_if_done, read_batch
--#include lanes: batch_lane, forget_links, give_turns, turns_key
--#include start_keys: seal_start_key

local batch = read_batch(args.name)
local action = args.action

local function for_each_queue(change)
  for _, lanes in ipairs(redis.call('SMEMBERS', KEY.batch_queues .. args.name)) do
    change(lanes)
    announce(key_in(lanes, KEY.wake), '')
  end
end

local function set_priority(priority)
  for_each_queue(function(lanes) redis.call('ZREM', turns_key(lanes, batch.priority, batch.team), args.name) end)
  change_batch(batch, 'priority', priority)
  for_each_queue(function(lanes) give_turns(lanes, batch) end)
end

local function cancel(seal)
  for_each_queue(function(lanes)
    redis.call('SADD', key_in(lanes, KEY.cancelled_lanes), batch_lane(batch.lane))
  end)
  change_batch(batch, 'lane', next_serial())
  change_batch(batch, 'cancelled_at', seal)
  change_batch(batch, 'paused', 0)
  -- Its cancelled requests were never fetched, so a new start may follow them.
  forget_links(args.name)
end

local closes = action == 'close' or action == 'cancel'
local seal
-- A batch that is not known may have messages that are not sorted yet.
if closes or (not batch and (action == 'pause' or action == 'resume')) then
  seal = next_serial()
  for _, queue in ipairs(args.queues) do seal_start_key(queue, seal) end
  if redis.call('EXISTS', KEY.all_sealed) == 1 then
    if not batch then
      batch = make_batch(args.name)
      change_batch(batch, 'tentative', 1)
    end
    redis.call('ZADD', KEY.batches_awaiting, seal, args.name)
    redis.call('ZREM', KEY.batches_idle, args.name)
  end
end

if action == 'set' then
  batch = batch or make_batch(args.name)
  change_batch(batch, 'tentative', 0)
  if args.priority and args.priority ~= batch.priority then set_priority(args.priority) end
  if args.callback == '' then
    redis.call('HDEL', KEY.batch .. args.name, 'callback', 'callback_host')
  elseif args.callback then
    redis.call('HSET', KEY.batch .. args.name, 'callback', args.callback, 'callback_host', args.callback_host)
  end
elseif not batch then
  return
elseif action == 'end_retry' then
  redis.call('ZREM', KEY.batches_retrying, args.name)
elseif closes then
  if action == 'cancel' then cancel(seal) end
  change_batch(batch, 'closed', 1)
  change_batch(batch, 'closed_at', seal)
else
  change_batch(batch, 'paused', action == 'pause' and 1 or 0)
  for_each_queue(function(lanes) give_turns(lanes, batch) end)
end

note_if_done(batch)
local answer = batch_as_json(batch)
forget_idle_batches()
return answer
