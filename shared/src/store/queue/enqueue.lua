-- Accepts a batch of new jobs and schedules. A batch that is sent again is not queued again.
-- @include events/include/log.lua
-- @include queue/include/idempotency.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/ticket.lua
-- @include redis/include/repeats.lua
-- @include schedules/include/schedules.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local MAX_SCHEDULES = 10000

local earlier = earlier_reply(request.batch)
if earlier then return reply(earlier) end

-- `used` already includes this batch, because the caller added the call's size to its memory reading.
local used, limit = memory_use()
if used > limit * INTAKE_SHARE then return reply({ is_full = true, refusals = {} }) end

local jobs, refusals, conditions_by_index, sent_bytes = request.jobs, {}, {}, 0
for _, job in ipairs(jobs) do sent_bytes = sent_bytes + #read_new_job(job, payloads).record end
for _, conditions in ipairs(request.conditions) do conditions_by_index[conditions.index + 1] = conditions end
shares.start(request.byte_limits, sent_bytes)
local is_ample = shares.is_ample('', sent_bytes + #jobs * ledger.JOB_OVERHEAD_BYTES) and not next(request.byte_limits)

local function share_refusal(job, conditions)
  local owner, key = owner_of(job.lane), conditions.idempotency_key
  local refusal = key and shares.try('idempotency_keys', owner, bytes_of_use(job.id))
    or (job.result_labels or string.sub(job.ticket, -1) == WITH_CALLBACK) and shares.refusal('responses', owner, 0)
    or not conditions.is_key_only and shares.try('lane', job.lane, #job.record + ledger.JOB_OVERHEAD_BYTES)
  shares.conclude(refusal)
  return refusal and { over_share = refusal }
end

-- Returns whether the job's owner had room for another schedule.
local function add_schedule(job, first_tick_ms)
  if schedules.count_of(owner_of(job.lane)) >= MAX_SCHEDULES then return false end
  schedules.store(job.id, owner_of(job.lane), job.record, first_tick_ms)
  return true
end

-- Returns a `Refusal` without its index, or else whether the job is to be queued.
local function admit(job, conditions)
  local key, is_schedule = conditions.idempotency_key, conditions.first_tick_ms and not conditions.is_key_only
  local first = key and first_use(key.key)
  local refusal = first and { first_use = first } or not is_ample and share_refusal(job, conditions)
    or is_schedule and not add_schedule(job, conditions.first_tick_ms) and {}
  if refusal then return refusal end
  if key then remember_use(key, job.id) end
  return nil, not (is_schedule or conditions.is_key_only)
end

if #request.conditions > 0 or not is_ample then
  jobs = {}
  for index, job in ipairs(request.jobs) do
    local refusal, is_queued = admit(job, conditions_by_index[index] or {})
    if refusal then refusal.index, refusals[#refusals + 1] = index - 1, refusal end
    if is_queued then jobs[#jobs + 1] = job end
  end
end
add_jobs(jobs, payloads[request.pending_event])
write_events()
return reply(remember_reply(request.batch, { is_full = false, refusals = refusals }))
