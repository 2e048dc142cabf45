-- Records how attempts went, for the circuit breaker and for the last error that a lane shows.
-- @include queue/include/lookups.lua
-- @include queue/include/tallies.lua

-- For each lane: how many attempts got a response, and how many transport failures came after the last response.
local answers_by_lane, failures_by_lane = {}, {}

-- Counts attempts that got a response. Pass 0 for `answers` to count one transport failure instead.
local function count_attempts(lane, answers)
  count_in(answers_by_lane, lane, answers)
  if answers == 0 then
    count_in(failures_by_lane, lane)
  elseif failures_by_lane[lane] then
    failures_by_lane[lane] = nil
  end
end

local function retries_due_by(lane) return tonumber(string.match(redis.call('HGET', keys.failing, lane) or '', '^%d+ (%d+)')) end

local function note_error(job, text, wait_ms)
  local due_by = math.max(now_ms + math.max(wait_ms, 1), retries_due_by(job.lane) or 0)
  if redis.call('HSET', keys.last_errors, job.id, text) == 1 then redis.call('HINCRBY', keys.retrying, job.lane, 1) end
  redis.call('HSET', keys.attempts, job.id, job.attempts)
  redis.call('HSET', keys.failing, job.lane, string.format('%d %d %s', now_ms, due_by, text))
end

-- A lane stops being listed as failing once its target responds and all of its retries have come due.
local function note_recovered_lanes(lanes)
  for lane in pairs(fields_among(keys.failing, lanes)) do
    local due_by = (answers_by_lane[lane] or 0) > 0 and retries_due_by(lane)
    if due_by and due_by <= now_ms then redis.call('HDEL', keys.failing, lane) end
  end
end
