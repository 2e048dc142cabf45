-- Accepts a batch of new jobs, all or none. A batch that comes again is not queued again.
-- Arguments: the sender's session, its batch number, the change to log, then the jobs.
-- Returns whether there was room.
local sender, batch, pending_change = sender_key(next_argument()), next_number(), next_argument()
local replayed = replayed_answer(sender, batch)
if replayed then return replayed end

-- The batch counts as used already: Redis holds it as this call's arguments.
local used, limit = memory_use()
if used > limit * INTAKE_SHARE then return 0 end

local jobs = {}
while has_arguments() do jobs[#jobs + 1] = next_new_job() end
add_jobs(jobs, pending_change)
write_events()
return remember_answer(sender, batch, 1)
