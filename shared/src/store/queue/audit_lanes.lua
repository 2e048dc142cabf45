-- Checks a page of lanes. A lane with waiting jobs must be due for a claim, and must not be held at its concurrency
-- limit by jobs that no longer exist.
-- @include lanes/include/lanes.lua
-- @include lanes/include/limits.lua
-- @include queue/include/audit.lua
-- @include queue/include/ticket.lua

start_audit(request.repairs)

local cursor, fields = unpack(redis.call('HSCAN', keys.lane_counts, request.cursor, 'COUNT', PAGE))

local held, timed

-- Counts the lane's busy jobs. A channel's jobs also count as busy between retries. Returns nil if there are too many
-- jobs to count.
local function count_busy(lane)
  if held == nil then held = read_held_jobs() end
  if not held then return nil end
  local count = held.by_lane[lane] or 0
  if not channel_of(lane) or count >= busy_in(lane) then return count end
  if not timed and redis.call('HLEN', keys.timed) <= MAX_COUNTED then
    timed = { has = {}, by_lane = {}, count = 0 }
    note_held(timed, redis.call('HVALS', keys.timed))
  end
  return timed and count + (timed.by_lane[lane] or 0)
end

local function check_busy(lane)
  local claimed = busy_in(lane)
  local actual = claimed > 0 and count_busy(lane)
  if actual and actual < claimed and found(lane, 'it counts jobs as in flight that no consumer holds') then
    release_lanes({ [lane] = claimed - actual })
  end
end

for index = 1, #fields, 2 do
  check_busy(fields[index])
  check_ready(fields[index])
end
lane_counts.write()
return reply({ cursor = cursor, findings = findings })
