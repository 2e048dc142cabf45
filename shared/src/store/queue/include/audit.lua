-- What the audit's scripts share. Each script checks one page of data against the invariant: every unfinished job is in
-- one place, and something is due to move it. While that holds, they only remove leftovers of finished jobs.
-- @include lanes/include/lanes.lua
-- @include lanes/include/limits.lua
-- @include queue/include/parking.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua

local PAGE = 500
-- When more jobs than this are under leases or timers, the checks that must count them all are left to a later pass.
local MAX_COUNTED = 10000
-- A lane's time in `ready` may be this much later than its limits require before the audit reports it.
local READY_SLACK_US = 1000000

local is_repairing, findings = false, {}

local function start_audit(repairs) is_repairing = repairs end

-- Records a finding, and returns whether the caller should repair the problem.
local function found(lane, problem)
  findings[#findings + 1] = { lane = lane, problem = problem }
  if is_repairing then redis.call('HINCRBY', keys.totals, 'repairs', 1) end
  return is_repairing
end

-- A list that another program has overwritten with another type counts as empty.
local function length_of(list) return tonumber(redis.pcall('LLEN', list)) or 0 end

local function note_held(held, tickets)
  for _, ticket in ipairs(tickets) do
    local job = read_ticket(ticket)
    held.has[job.id], held.count = true, held.count + 1
    count_in(held.by_lane, job.lane)
  end
end

-- Returns the jobs that are leased or are suspects, or false if there are too many to count.
local function read_held_jobs()
  local held = { has = {}, by_lane = {}, count = 0 }
  note_held(held, redis.call('LRANGE', keys.suspects, 0, MAX_COUNTED))
  for _, token in ipairs(redis.call('ZRANGE', keys.leases, 0, MAX_COUNTED)) do
    if held.count > MAX_COUNTED then break end
    note_held(held, redis.call('HVALS', lease_key(token)))
  end
  return held.count <= MAX_COUNTED and held
end

-- A lane with waiting jobs must be in `ready` or parked, unless it is paused or at its concurrency limit. In those
-- cases, resuming the lane or settling one of its jobs puts it back.
local function check_ready(lane)
  local waiting, held_back = length_of(lane_key(lane)), length_of(held_back_key(lane))
  if waiting + held_back == 0 then return end
  local limits = read_limits(lane)
  if limits.free_slots <= 0 or parking.is_parked(lane) then return end
  local due_us = math.max(now_us, limits.opens_at, waiting == 0 and limits.is_circuit_open and limits.probe_at or 0)
  local ready_us = tonumber(redis.call('ZSCORE', keys.ready, lane)) or math.huge
  if ready_us > due_us + READY_SLACK_US and found(lane, 'jobs wait, and no claim is due to take them') then mark_ready({ lane }) end
end
