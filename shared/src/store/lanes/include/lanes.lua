-- Puts jobs into lanes, and marks lanes as ready to be claimed from.
-- @include queue/include/lookups.lua
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include usage/include/lane_counts.lua

-- A job whose lease has run out this many times is a suspect: it may be what crashes consumers. After each further
-- crash it runs beside fewer other suspects, which shows whether it is the cause. See `suspicion` in `claim.lua`.
local SUSPECT_CRASHES = 3
-- Adding this suffix to a push channel's lane gives the lane in which its webhook's answers wait to be published.
local ANSWERS = '/answers'

-- Marking a lane as ready is always safe, because a claim checks the lane's limits and postpones it if necessary. A
-- consumer that left jobs in a lane claims again by itself, so a wake-up is sent only when `ready` changes.
local has_woken_consumers = false
local function mark_ready(lanes)
  local now = lanes[1] and whole(now_us)
  for first = 1, #lanes, MAX_VALUES do
    local scores = {}
    for index = 1, math.min(MAX_VALUES, #lanes - first + 1) do scores[2 * index - 1], scores[2 * index] = now, lanes[first + index - 1] end
    if redis.call('ZADD', keys.ready, 'LT', 'CH', unpack(scores)) > 0 and not has_woken_consumers then
      wake_up('work', '')
      has_woken_consumers = true
    end
  end
end

local function mark_ready_if_waiting(lane)
  if redis.call('EXISTS', lane_key(lane), held_back_key(lane)) > 0 then mark_ready({ lane }) end
end

local function push_to_lanes(command, tickets_by_lane)
  local lanes = {}
  for lane, tickets in pairs(tickets_by_lane) do
    call_with(tickets, command, lane_key(lane))
    lanes[#lanes + 1] = lane
  end
  mark_ready(lanes)
end

-- Subtracts jobs from these lanes' busy counts. A lane that was at its concurrency limit may now be ready again.
-- Call `lane_counts.write` afterwards.
local function release_lanes(count_by_lane)
  for lane, count in pairs(count_by_lane) do
    local counts = lane_counts.change(lane)
    counts.busy = counts.busy > count and counts.busy - count or 0
    if has_control(lane) then
      mark_ready_if_waiting(lane)
      if channel_of(lane) and string.sub(lane, -#ANSWERS) == ANSWERS then
        mark_ready_if_waiting(string.sub(lane, 1, -#ANSWERS - 1))
      end
    end
  end
end

local function set_timer(job, due_us)
  redis.call('HSET', keys.timed, job.id, write_held(job))
  redis.call('ZADD', keys.timers, whole(due_us), job.id)
end

-- Puts jobs back at the front of their lanes, in the order given, because they have already waited in line once.
-- Suspects go to the list of suspects instead.
local function return_to_lanes(jobs)
  local tickets_by_lane = {}
  for index = #jobs, 1, -1 do
    local job = jobs[index]
    if job.crashes >= SUSPECT_CRASHES then
      if redis.call('RPUSH', keys.suspects, write_held(job)) == 1 then wake_up('work', '') end
    else
      append(tickets_by_lane, job.lane, write_ticket(job))
    end
  end
  push_to_lanes('LPUSH', tickets_by_lane)
end
