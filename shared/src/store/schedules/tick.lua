-- Queues the jobs of each schedule whose next tick is still the one that the caller read, and sets its following tick.
-- So when several consumers see the same tick, only one of them queues jobs. A run on request has no tick, and has a
-- batch id instead.
-- @include events/include/log.lua
-- @include queue/include/new_jobs.lua
-- @include redis/include/repeats.lua
-- @include schedules/include/runs.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local earlier = request.batch and earlier_reply(request.batch)
if earlier then return reply(earlier) end

local used, limit = memory_use()
if used > limit * INTAKE_SHARE then return reply({ is_full = true, queued = 0 }) end

-- A tick whose lane or owner is over its share is put off for this long, so that it holds up no other schedule.
local OVER_SHARE_WAIT_MS = 2000

shares.start(request.byte_limits, 0)
local jobs, over_share = {}, nil

-- Returns an `OverShare` if there is no room for all of the jobs.
local function run(schedule)
  local refusal
  for _, job in ipairs(schedule.jobs) do
    refusal = refusal or shares.try('lane', job.lane, #read_new_job(job, payloads).record + ledger.JOB_OVERHEAD_BYTES)
  end
  shares.conclude(refusal)
  for _, job in ipairs(refusal and {} or schedule.jobs) do
    jobs[#jobs + 1] = job
    schedule_runs.add(schedule.id, job.id)
  end
  return refusal
end

for _, schedule in ipairs(request.schedules) do
  local tick, stored_ms = schedule.tick, tonumber(redis.call('ZSCORE', keys.schedules, schedule.id))
  if stored_ms and (not tick or tick.due_ms == stored_ms) then
    local refusal = run(schedule)
    if tick then redis.call('ZADD', keys.schedules, whole(refusal and now_ms + OVER_SHARE_WAIT_MS or tick.next_ms), schedule.id) end
    over_share = over_share or refusal
  end
end
add_jobs(jobs, payloads[request.pending_event])
write_events()
local fields = { is_full = false, over_share = over_share, queued = #jobs }
return reply(request.batch and remember_reply(request.batch, fields) or fields)
