-- Putting jobs into lanes.

-- A job that was in this many crashes runs beside ever fewer like it, which shows whether it is the cause.
local SUSPECT_CRASHES = 3
-- Added to a push channel's lane, it names the one in which its webhook's answers wait to be published.
local ANSWERS = '/answers'

-- Consumers that left a lane with jobs in it come back by themselves, so only a newly ready lane needs a hint.
local function push_to_lanes(command, tickets_by_lane)
  local newly_ready = 0
  for lane, tickets in pairs(tickets_by_lane) do
    call_with(tickets, command, lane_key(lane))
    newly_ready = newly_ready + redis.call('ZADD', keys.ready, 'NX', whole(now_us), lane)
  end
  if newly_ready > 0 then hint('work', '') end
end

-- A lane that was set aside at its limit may be able to go on.
local function reconsider(lane)
  if redis.call('EXISTS', control_key(lane), lane_key(lane)) == 2 then
    if redis.call('ZADD', keys.ready, 'NX', whole(now_us), lane) == 1 then hint('work', '') end
  end
end

local function count_in(counts, lane) counts[lane] = (counts[lane] or 0) + 1 end

-- Jobs have left these lanes' count of busy ones.
local function release_lanes(count_by_lane)
  for lane, count in pairs(count_by_lane) do
    if redis.call('HINCRBY', keys.busy, lane, -count) <= 0 then redis.call('HDEL', keys.busy, lane) end
    reconsider(lane)
    if string.sub(lane, -#ANSWERS) == ANSWERS then reconsider(string.sub(lane, 1, -#ANSWERS - 1)) end
  end
end

-- Reads one new job from the arguments, as `NewJob` writes it.
local function next_new_job()
  local job = { lane = next_argument(), ticket = next_argument(), record = next_argument() }
  job.id = string.sub(job.ticket, 1, 36)
  if string.sub(job.ticket, -1) == KEPT then job.topic = next_argument() end
  return job
end

local function add_jobs(jobs, pending_change)
  local records, tickets_by_lane, bytes = {}, {}, 0
  for index, job in ipairs(jobs) do
    records[2 * index - 1], records[2 * index] = job_key(job.id), job.record
    append(tickets_by_lane, job.lane, job.ticket)
    bytes = bytes + #job.record
    if has_history(string.sub(job.ticket, -1)) then add_event(job.id, 0, pending_change) end
    if job.topic then
      redis.call('HSET', result_key(job.id), 'owner', owner_of(job.lane), 'topic', job.topic, 'state', 'pending')
    end
  end
  call_with(records, 'MSET')
  push_to_lanes('RPUSH', tickets_by_lane)
  count_usage('jobs', #jobs, bytes)
end

-- These jobs have waited once already, so they go to the front, in the order given.
local function return_to_lanes(jobs)
  local tickets_by_lane = {}
  for index = #jobs, 1, -1 do
    local job = jobs[index]
    if job.crashes >= SUSPECT_CRASHES then
      if redis.call('RPUSH', keys.suspects, write_held(job)) == 1 then hint('work', '') end
    else
      append(tickets_by_lane, job.lane, write_ticket(job))
    end
  end
  push_to_lanes('LPUSH', tickets_by_lane)
end

-- Ends a lease whose jobs were not settled. No attempt is used up. `crash_change` is absent if nothing crashed.
local function revoke_lease(token, crash_change)
  local jobs, released = {}, {}
  for index, held in ipairs(redis.call('HVALS', lease_key(token))) do
    local job = read_ticket(held)
    if crash_change then
      job.crashes = job.crashes + 1
      add_event(job.id, job.attempts + 1, crash_change)
    end
    if job.kind == KEPT then update_result(job.id, 'state', job.attempts > 0 and 'retrying' or 'pending') end
    jobs[index] = job
    -- A suspect stays busy, so that an ordered lane waits for it.
    if job.crashes < SUSPECT_CRASHES then count_in(released, job.lane) end
  end
  return_to_lanes(jobs)
  release_lanes(released)
  redis.call('DEL', lease_key(token))
  redis.call('ZREM', keys.leases, token)
  return #jobs
end
