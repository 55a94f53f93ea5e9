-- Making tasks of a start key's messages, which follow the arguments in ARGV. `args.hosts` and
-- `args.batches` say where each belongs, and `args.seal` which key they are from.
--
--#include adding: add_new_tasks, id_from
--#include batches: release_batches
--#include start_keys: drop_seal, length_of, source_with

local source = source_with(args.seal)
-- The ids of one step differ only in their last three digits.
local id_start = id_from(args.seed .. clock[1] .. clock[2]):sub(1, -4)

local function new_task(index)
  local message = ARGV[index + 1]
  return {
    id = string.format('%s%03x', id_start, index),
    -- One byte over the limit is enough for the worker to refuse it.
    message = #message > args.max_bytes and message:sub(1, args.max_bytes + 1) or message,
    host = args.hosts[index],
    batch = args.batches[index],
  }
end

-- Those of one batch and host are added together. Each that has been is marked `is_added`.
local function add_by_host(tasks)
  local groups, by_name = {}, {}
  for _, task in ipairs(tasks) do
    local name = task.host .. ' ' .. task.batch
    if not by_name[name] then
      by_name[name] = { state = { host = task.host, batch = task.batch, date = args.date } }
      table.insert(groups, by_name[name])
    end
    table.insert(by_name[name], task)
  end
  for _, group in ipairs(groups) do
    add_new_tasks(group, group.state, source.seal)
    for _, task in ipairs(group) do task.is_added = true end
  end
end

local function end_step()
  if source.seal and length_of(source.key) == 0 then drop_seal(source) end
  release_batches()
  wake_workers()
end
