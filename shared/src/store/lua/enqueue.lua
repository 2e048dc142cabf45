-- Accepts a batch of new jobs, all or none. A batch that comes again is not queued again.
-- Arguments: the sender's session, its batch number, then the jobs.
-- Returns nothing, or when there is no room: bytes used, the limit, bytes of jobs, bytes of dead letters.
local REPLAY_WINDOW_MS = 60000

local sender, batch = sender_key(next_argument()), next_number()
if (tonumber(redis.call('GET', sender)) or 0) >= batch then return false end

-- The batch counts as used already: Redis holds it as this call's arguments.
local used, limit = memory_use()
if used > limit * INTAKE_SHARE then
  return { used, limit, usage_of('jobs_bytes'), usage_of('dead_bytes') }
end

local jobs = {}
while has_arguments() do jobs[#jobs + 1] = next_new_job() end
add_jobs(jobs)
redis.call('SET', sender, whole(batch), 'PX', REPLAY_WINDOW_MS)
return false
