-- Tasks that workers have died holding. They are tried in groups, which each death halves.
--
--#include batches: read_batch
--#include lanes: make_ready

-- Files the tasks that one worker died with in a lane whose tasks run half as many at once.
local function file_suspects(ids)
  local group = 1
  while group * 2 < #ids do group = group * 2 end
  for _, id in ipairs(ids) do
    local state = state_of(id)
    local batch = state.batch and read_batch(state.batch)
    state.group = not (batch and batch.paused == 1) and group or nil
    save_state(id, state)
    make_ready(id, state, 'LPUSH')
  end
end
