-- Keeps the latest runs of each schedule, newest first. A run is a table with its job's `id` and the `time_ms` at which
-- it was queued. Once the job has ended, the run also has an `outcome`, and perhaps an `error`.
local schedule_runs = {} -- luacheck: ignore 241

function schedule_runs.read(schedule)
  local stored = redis.call('HGET', keys.last_ticks, schedule)
  -- Format 1 stored only the id of the latest job.
  return not stored and {} or string.find(stored, '^%x') and { { id = stored } } or cmsgpack.unpack(stored)
end

function schedule_runs.add(schedule, id)
  local MAX_RUNS = 10
  local runs = schedule_runs.read(schedule)
  table.insert(runs, 1, { id = id, time_ms = now_ms })
  if #runs > MAX_RUNS then redis.call('HDEL', keys.schedule_runs, table.remove(runs).id) end
  redis.call('HSET', keys.schedule_runs, id, schedule)
  redis.call('HSET', keys.last_ticks, schedule, cmsgpack.pack(runs))
end

-- Does nothing if the job is not one of a schedule's latest runs.
function schedule_runs.note_end(id, outcome, cause)
  local schedule = redis.call('HGET', keys.schedule_runs, id)
  if not schedule then return end
  local runs = schedule_runs.read(schedule)
  for _, run in ipairs(runs) do
    if run.id == id then run.outcome, run.error = outcome, cause end
  end
  redis.call('HSET', keys.last_ticks, schedule, cmsgpack.pack(runs))
  redis.call('HDEL', keys.schedule_runs, id)
end
