-- Queues a job for each schedule that is still due at the given time, and moves it on. So of all the consumers that
-- saw a tick, one takes it.
-- Arguments: the change to log, then for each schedule: id, the time it is due, its next, and the job.
-- Returns whether there was room. Without, the schedules stay due.
local pending_change = next_argument()
local used, limit = memory_use()
if used > limit * INTAKE_SHARE then return 0 end

local jobs = {}
while has_arguments() do
  local id, due, next_due, job = next_argument(), next_number(), next_argument(), next_new_job()
  if tonumber(redis.call('ZSCORE', keys.schedules, id)) == due then
    jobs[#jobs + 1] = job
    redis.call('ZADD', keys.schedules, next_due, id)
    redis.call('HSET', keys.last_ticks, id, job.id)
  end
end
add_jobs(jobs, pending_change)
write_events()
return 1
