-- Accepts a batch of new jobs, all or none. A batch that comes again is not queued again.
-- Arguments: the sender's session, its batch number, the change to log, then the jobs.
-- Returns nothing, or when there is no room: bytes used, the limit, bytes of jobs, bytes of dead letters,
--   the handler that is furthest behind, and its backlog.
local REPLAY_WINDOW_MS = 60000

local sender, batch, pending_change = sender_key(next_argument()), next_number(), next_argument()
if (tonumber(redis.call('GET', sender)) or 0) >= batch then return false end

-- The batch counts as used already: Redis holds it as this call's arguments.
local used, limit = memory_use()
if used > limit * INTAKE_SHARE then
  local cursors, slowest = read_cursors()
  local backlog = slowest and log_end() - cursors[slowest] or 0
  return { used, limit, usage_of('jobs_bytes'), usage_of('dead_bytes'), slowest or '', backlog }
end

local jobs = {}
while has_arguments() do jobs[#jobs + 1] = next_new_job() end
add_jobs(jobs, pending_change)
write_events()
redis.call('SET', sender, whole(batch), 'PX', REPLAY_WINDOW_MS)
return false
