-- Updates the counts and frees the records of jobs that have ended, whatever their outcome.
-- @include events/include/log.lua
-- @include names/include/names.lua
-- @include overflow/include/references.lua
-- @include queue/include/lookups.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include schedules/include/runs.lua
-- @include topics/include/channels.lua
-- @include usage/include/ledger.lua
-- @include usage/include/usage.lua

local ends_by_lane, bytes_by_ended_lane, counts_by_ending, ended, ended_bytes, freed = {}, {}, {}, 0, 0, {}

-- The ended jobs that may have a last error, each with its lane.
local retried = {}

-- The ids of the ended jobs that have a result, for which callers may be waiting.
local ended_results = {}

-- The ended jobs, each with its `ending`, except those that were settled in a group of delivered jobs.
local ended_by_id = {}

-- What ended jobs keep in Redis until the handlers have read their events, by user.
local kept_for_events = {}

local function keep_for_events(lane, count, bytes)
  local EVENTS_BYTES_PER_JOB = 600
  if has_handlers then count_in(kept_for_events, owner_of(lane), bytes + count * EVENTS_BYTES_PER_JOB) end
end

-- `ending` is `delivered`, `rejected`, `cancelled` or `failed`.
local function count_ends(lane, ending, count, bytes)
  count_in(counts_by_ending, ending, count)
  count_in(ends_by_lane, lane, count)
  count_in(bytes_by_ended_lane, lane, bytes)
  ended, ended_bytes = ended + count, ended_bytes + bytes
end

-- Takes a job's moved bytes off its lane's count, and returns how many they were.
local function end_in_overflow(lane, id)
  local moved = ledger.has_lane_overflow() and ledger.of_lane('overflow', lane) > 0 and overflow.moved_bytes_at(job_key(id)) or 0
  if moved > 0 then ledger.add_to_lane('overflow', lane, -moved) end
  return moved
end

-- Ends the jobs from `first` to `last` of `ids`. They were delivered, and keep no result. Returns how many of their
-- records' `bytes` are in Redis.
local function end_delivered_jobs(lane, ids, first, last, bytes, attempts)
  local may_have_moved = ledger.has_lane_overflow()
  for index = first, last do
    local id = ids[index]
    if may_have_moved then bytes = bytes - end_in_overflow(lane, id) end
    freed[#freed + 1] = id
    if attempts > 1 then retried[id] = lane end
  end
  count_ends(lane, 'delivered', last - first + 1, bytes)
  return bytes
end

-- Ends one job. Its record is freed, unless the job has become a dead letter. `job.cause` may say why it failed.
local function end_job(job, ending, is_dead_letter)
  local bytes = job.bytes - end_in_overflow(job.lane, job.id)
  count_ends(job.lane, ending, 1, bytes)
  ended_by_id[job.id], job.ending = job, ending
  if job.attempts > 0 then retried[job.id] = job.lane end
  if not is_dead_letter then
    freed[#freed + 1], job.has_freed_record = job.id, true
    keep_for_events(job.lane, 1, math.min(bytes, job.shortened_bytes or bytes))
  end
  if is_of_channel(job.kind) then count_channel_job(job.lane, -1, -job.bytes) end
  if job.kind == FORWARD then redis.call('SREM', keys.published, job.id) end
end

local function write_lane_counts()
  local emptied = {}
  for lane, count in pairs(ends_by_lane) do
    local counts = lane_counts.change(lane)
    if counts.jobs > count then
      counts.jobs = counts.jobs - count
      ledger.add_to_lane('redis', lane, -bytes_by_ended_lane[lane] - count * ledger.JOB_OVERHEAD_BYTES)
    else
      counts.jobs, counts.origin, emptied[#emptied + 1] = 0, false, lane
      ledger.clear_lane(lane)
      if has_control(lane) and not channel_of(lane) then redis.call('ZADD', keys.idle, whole(now_ms), lane) end
    end
  end
  lane_counts.write()
  if #emptied > 0 and redis.call('EXISTS', keys.failing, keys.retrying) > 0 then
    call_with(emptied, 'HDEL', keys.failing)
    call_with(emptied, 'HDEL', keys.retrying)
  end
end

local function forget_errors()
  if not next(retried) then return end
  local ids, counts = names_in(retried), {}
  for id in pairs(fields_among(keys.last_errors, ids)) do count_in(counts, retried[id]) end
  for lane, count in pairs(counts) do
    if redis.call('HINCRBY', keys.retrying, lane, whole(-count)) <= 0 then redis.call('HDEL', keys.retrying, lane) end
  end
  call_with(ids, 'HDEL', keys.last_errors)
  call_with(ids, 'HDEL', keys.attempts)
end

local function write_totals()
  count_usage('jobs', -ended, -ended_bytes)
  for ending, count in pairs(counts_by_ending) do redis.call('HINCRBY', keys.totals, ending, whole(count)) end
end

-- Updates the hashes that hold something for only a few jobs. They are usually all empty, which one call shows.
local function write_rare_ends()
  if ended == 0 or redis.call('EXISTS', keys.cancelling, keys.schedule_runs, keys.names) == 0 then return end
  local DELIVERED = { ending = 'delivered' }
  for _, id in ipairs(freed) do ended_by_id[id] = ended_by_id[id] or DELIVERED end
  local ids = names_in(ended_by_id)
  call_with(ids, 'HDEL', keys.cancelling)
  names.release(ids)
  ledger.write()
  for id in pairs(fields_among(keys.schedule_runs, ids)) do schedule_runs.note_end(id, ended_by_id[id].ending, ended_by_id[id].cause) end
end

local function wake_waiting_callers()
  if #ended_results > 0 then wake_up('ended', table.concat(ended_results, ' ')) end
end

-- The steps that write everything out. They include `write_events`, because `free_records` must run after it.
local END_STEPS = {
  write_lane_counts, forget_errors, write_totals, write_channel_depths, write_events,
  function() free_records(freed, kept_for_events) end, write_rare_ends, wake_waiting_callers,
}

local function write_ends()
  for _, step in ipairs(END_STEPS) do step() end
end
