-- Finds unfinished jobs and cancels them. A job that is deep in its lane leaves its ticket there, as `cancelled.lua`
-- explains.
-- @include lanes/include/lanes.lua
-- @include queue/include/cancelled.lua
-- @include queue/include/cancelling.lua
-- @include queue/include/ends.lua
-- @include queue/include/locate.lua
-- @include queue/include/ticket.lua

-- The ids of the jobs that are leased, and the suspects, which are read once for all the jobs of a script.
local is_held

-- Like `locate`, for one job of many. It searches no list: a job that is not held and has no timer counts as `deep`.
local function locate_quickly(id, held)
  if not is_held then
    is_held = {}
    for _, suspect in ipairs(redis.call('LRANGE', keys.suspects, 0, -1)) do is_held[string.sub(suspect, 1, 36)] = true end
    for _, token in ipairs(redis.call('ZRANGE', keys.leases, 0, -1)) do
      for _, leased in ipairs(redis.call('HKEYS', lease_key(token))) do is_held[leased] = true end
    end
  end
  if is_held[id] or redis.call('HEXISTS', keys.timed, id) == 1 then return locate(id, held) end
  return 'deep', read_ticket(held)
end

-- For each lane: the lists to sweep at once, each with the index to start from.
local sweeps_by_lane, lanes_with_marks = {}, {}

local function remove_ticket(place, job, listed)
  local sweeps = sweeps_by_lane[job.lane] or {}
  sweeps_by_lane[job.lane] = sweeps
  if place == 'timed' then
    redis.call('ZREM', keys.timers, job.id)
    redis.call('HDEL', keys.timed, job.id)
  elseif place == 'listed' then
    redis.call('LREM', job.list, 1, job.text)
  else
    redis.call('SADD', keys.cancelled, job.id)
    lanes_with_marks[job.lane] = true
    local list = listed and (listed.is_held_back and held_back_key or lane_key)(job.lane)
    if list then sweeps[list] = sweeps[list] or listed.index end
  end
  if place == 'timed' and keeps_slot(job.kind) or job.list == keys.suspects then release_lanes({ [job.lane] = 1 }) end
end

local function tidy_lane(lane, sweeps)
  for list, first in pairs(sweeps) do sweep_list(list, first) end
  sweep_front(lane)
  -- An ordered lane may have been waiting for the retry of one of these jobs.
  local awaited = redis.call('HGET', control_key(lane), 'held_for')
  if awaited and not is_unfinished(awaited) then redis.call('HDEL', control_key(lane), 'held_until', 'held_for') end
  if redis.call('EXISTS', lane_key(lane), held_back_key(lane)) == 0 then redis.call('ZREM', keys.ready, lane) end
  mark_ready_if_waiting(lane)
  if channel_of(lane) then mark_ready_if_waiting((string.gsub(lane, ANSWERS .. '$', ''))) end
end

local has_been_cancelled = {}

-- `held` is the job's held ticket, and `find` is `locate` or `locate_quickly`. `listed` says where a walk found the
-- ticket, if one did. Returns `cancelled`, `marked` or `already_marked`, or nil if the job is over.
local function cancel_job(held, cancellation, find, listed)
  local id = string.sub(held, 1, 36)
  if has_been_cancelled[id] or not is_unfinished(id) then return nil end
  local place, job = find(id, held)
  if place == 'leased' then return cancelling.mark(id, cancellation) and 'marked' or 'already_marked' end
  has_been_cancelled[id] = true
  remove_ticket(place, job, listed)
  cancelling.end_job(job, cancellation)
  return 'cancelled'
end

local function write_cancelled_jobs()
  write_ends()
  for lane, sweeps in pairs(sweeps_by_lane) do tidy_lane(lane, sweeps) end
  for lane in pairs(redis.call('EXISTS', keys.cancelled) == 1 and lanes_with_marks or {}) do request_sweep(lane) end
end
