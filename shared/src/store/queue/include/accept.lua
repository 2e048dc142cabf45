-- Decides which of a batch's new jobs and schedules are accepted, and stores those.
-- @include queue/include/idempotency.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/ticket.lua
-- @include schedules/include/schedules.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local MAX_SCHEDULES = 10000
local NO_CONDITIONS = {}

local function share_refusal(job, conditions)
  local owner, key = owner_of(job.lane), conditions.idempotency_key
  local refusal = key and shares.try('idempotency_keys', owner, bytes_of_use(job.id))
    or (job.result_labels or string.sub(job.ticket, -1) == WITH_CALLBACK) and shares.refusal('responses', owner, 0)
    or not conditions.is_key_only and shares.try('lane', job.lane, #job.record + ledger.JOB_OVERHEAD_BYTES)
  return refusal and { over_share = refusal }
end

local function is_schedule(conditions) return conditions.first_tick_ms and not conditions.is_key_only end

-- Returns a `JobRefusal` without its index if the job cannot be accepted, and marks a job that repeats an earlier one.
-- `group` has what the earlier jobs of its group will store.
local function check_job(job, group, is_ample)
  local conditions = job.conditions or NO_CONDITIONS
  local key = conditions.idempotency_key
  local first = key and (group.uses[key.key] or first_use(key.key))
  if first then
    local fingerprint, first_id = string.match(first, '^(%S+) (.*)$')
    job.first_id = first_id
    return fingerprint ~= key.fingerprint and { is_key_reused = true }
  end
  if key then group.uses[key.key] = key.fingerprint .. ' ' .. job.id end
  if is_schedule(conditions) and redis.call('EXISTS', key_for.schedule(job.id)) == 0 then
    group.schedules = group.schedules + 1
    if schedules.count_of(owner_of(job.lane)) + group.schedules > MAX_SCHEDULES then return { has_too_many_schedules = true } end
  end
  return not is_ample and share_refusal(job, conditions)
end

-- The jobs from `first` to `last` are accepted together, or not at all. Returns a `JobRefusal` if they are not.
local function check_group(jobs, first, last, is_ample)
  local group, refusal = { uses = {}, schedules = 0 }, nil
  for index = first, last do
    refusal = check_job(jobs[index], group, is_ample)
    if refusal then
      refusal.index = index - 1
      break
    end
  end
  shares.conclude(refusal)
  return refusal
end

-- Stores what an accepted job needs apart from its place in a lane, and returns whether it is to be queued.
local function store_accepted(job)
  local conditions = job.conditions or NO_CONDITIONS
  if conditions.idempotency_key then remember_use(conditions.idempotency_key, job.id) end
  if is_schedule(conditions) then
    local keeps_tick = job.has_same_timing and redis.call('EXISTS', key_for.schedule(job.id)) == 1
    schedules.store(job.id, owner_of(job.lane), job.record, not keeps_tick and conditions.first_tick_ms)
  end
  job.is_stored = not conditions.is_key_only
  return job.is_stored and not is_schedule(conditions)
end

-- `batch` is an `Enqueue`, and `sent` has its payloads. Returns an `EnqueueReply`. Call `write_events` afterwards.
local function accept(batch, sent)
  local jobs, sent_bytes, fields = batch.jobs, 0, { is_full = false, refusals = {}, notes = {} }
  -- `used` already includes this batch, because the caller added the call's size to its memory reading.
  local used, limit = memory_use()
  if used > limit * INTAKE_SHARE then
    fields.is_full = true
    return fields
  end

  for _, job in ipairs(jobs) do sent_bytes = sent_bytes + #read_new_job(job, sent).record end
  for _, conditions in ipairs(batch.conditions) do jobs[conditions.index + 1].conditions = conditions end
  shares.start(batch.byte_limits, sent_bytes)
  local is_ample = shares.is_ample('', sent_bytes + #jobs * ledger.JOB_OVERHEAD_BYTES) and not next(batch.byte_limits)

  local queued, first = jobs, 1
  if #batch.conditions > 0 or not is_ample then
    queued = {}
    for _, size in ipairs(batch.group_sizes) do
      local refusal = check_group(jobs, first, first + size - 1, is_ample)
      fields.refusals[#fields.refusals + 1] = refusal or nil
      for index = first, refusal and 0 or first + size - 1 do
        local job = jobs[index]
        if job.first_id then
          fields.notes[#fields.notes + 1] = { index = index - 1, id = job.first_id, is_duplicate = true }
        elseif store_accepted(job) then
          queued[#queued + 1] = job
        end
      end
      first = first + size
    end
  end
  add_jobs(queued, sent[batch.pending_event])
  return fields
end
