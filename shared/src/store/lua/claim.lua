-- Moves due retries to their lanes, then leases jobs from the ready lanes in turn, as far as a consumer has room.
-- With the token of an existing lease it claims nothing and returns that lease's jobs. With nothing to do it
-- writes nothing.
-- Arguments: token, lease in ms, the change to log, all slots, free slots, all bytes, free bytes, the crashes of each
--   held job that has any, then for each lane that the consumer holds jobs of: name, slots, bytes.
-- Returns: held tickets, their records, ms until it is worth asking again (or -1), whether any handler will read
--   their events, and the catalog's version.
local MOST_JOBS, MOST_BYTES, MOST_LANES = 256, 4 * 1024 * 1024, 128

local token, lease_ms, processing_change = next_argument(), next_number(), next_argument()
local all_slots, free_slots, all_bytes, free_bytes = next_number(), next_number(), next_number(), next_number()
local held_crashes = next_argument()
local holdings, held_lanes = {}, 0
while has_arguments() do
  local lane = next_argument()
  holdings[lane] = { slots = next_number(), bytes = next_number() }
  held_lanes = held_lanes + 1
end

local tickets, job_keys, lease_fields, claimed_bytes = {}, {}, {}, 0
local has_more = false

local used, limit
local function memory_share()
  if not used then used, limit = memory_use() end
  return used / limit
end

local function promote_due_timers()
  local due = redis.call('ZRANGE', keys.timers, '-inf', whole(now_ms), 'BYSCORE', 'LIMIT', 0, MOST_JOBS)
  local jobs, released = {}, {}
  for index, held in ipairs(due) do
    jobs[index] = read_ticket(held)
    if is_of_channel(jobs[index].kind) then count_in(released, jobs[index].lane) end
  end
  return_to_lanes(jobs)
  release_lanes(released)
  call_with(due, 'ZREM', keys.timers)
end

-- One lane gets up to half of an idle consumer, and the share shrinks with what is free.
-- So lanes that hang, one after another, still leave room for the next.
local function within_share(held, free, all) return free > 0 and held * all < 2 * free * free end

local function batch_is_full() return #tickets >= MOST_JOBS or claimed_bytes >= MOST_BYTES end

-- Near the memory limit, a lane runs jobs that store a response one at a time; at the limit, none.
local function redis_has_room(job, holding)
  local stores = job.kind == KEPT or job.kind == REPORTED or is_recording and has_history(job.kind)
  if not stores then return true end
  return memory_share() < CROWDED_SHARE or memory_share() < 1 and holding.slots == 0
end

local function take(job, held, holding)
  -- Capped, so that a job larger than the consumer's budget still gets its turn, and leaves room for others.
  local bytes = math.min(job.bytes, math.floor(all_bytes / 2))
  local fits = bytes <= free_bytes and within_share(holding.bytes, free_bytes, all_bytes)
  if not (fits and redis_has_room(job, holding)) then return false end
  local count = #tickets + 1
  tickets[count], job_keys[count] = held, job_key(job.id)
  lease_fields[2 * count - 1], lease_fields[2 * count] = job.id, held
  holding.slots, holding.bytes = holding.slots + 1, holding.bytes + bytes
  free_slots, free_bytes, claimed_bytes = free_slots - 1, free_bytes - bytes, claimed_bytes + job.bytes
  if job.kind == KEPT then update_result(job.id, 'state', 'processing') end
  if has_history(job.kind) then add_event(job.id, job.attempts + 1, processing_change) end
  return true
end

-- How much of a consumer's room for suspects a job takes: it runs among 32, then among 4, then alone.
local function suspicion(crashes)
  return crashes < SUSPECT_CRASHES and 0 or math.min(8 ^ (crashes - SUSPECT_CRASHES) / 32, 1)
end

-- Returns how many it took.
local function take_suspects()
  local room, taken = 1, 0
  for crashes in string.gmatch(held_crashes, '%d+') do room = room - suspicion(crashes + 0) end
  for _, held in ipairs(redis.call('LRANGE', keys.suspects, 0, 31)) do
    local job = read_ticket(held)
    room = room - suspicion(job.crashes)
    if room < 0 or free_slots <= 0 or batch_is_full() then break end
    if not take(job, write_held(job), { slots = 0, bytes = 0 }) then break end
    taken = taken + 1
  end
  return taken
end

local function busy_in(lane) return tonumber(redis.call('HGET', keys.busy, lane)) or 0 end

-- How many more jobs a lane may have in flight, over all consumers. A pipeline calls no further webhook while its
-- answers pile up.
local function vacancies(lane)
  local most = tonumber(redis.call('HGET', control_key(lane), 'limit'))
  if not most then return math.huge end
  local answers = redis.call('LLEN', lane_key(lane .. ANSWERS)) + busy_in(lane .. ANSWERS)
  return math.min(most, 2 * most + 1 - answers) - busy_in(lane)
end

-- Returns how many jobs it took, and whether the lane has no more to give until something changes.
local function take_from(lane, quantum)
  local holding = holdings[lane] or { slots = 0, bytes = 0 }
  local allowed, vacant = 0, vacancies(lane)
  if vacant <= 0 then return 0, true end
  local most = math.min(quantum, vacant)
  while allowed < most and within_share(holding.slots + allowed, free_slots - allowed, all_slots) do
    allowed = allowed + 1
  end
  if allowed == 0 then return 0, false end

  -- A lane that something else has overwritten reads as empty, and stops no other.
  local waiting = redis.pcall('LRANGE', lane_key(lane), 0, allowed)
  local taken = 0
  while taken < math.min(allowed, #waiting) and not batch_is_full() do
    local ticket = waiting[taken + 1]
    local job = read_ticket(ticket)
    if not take(job, (job.damaged and write_ticket(job) or ticket) .. ' ' .. lane, holding) then break end
    taken = taken + 1
  end
  has_more = has_more or taken == quantum and taken < vacant and #waiting > taken
  return taken, taken == #waiting or taken == vacant
end

local function claim()
  promote_due_timers()
  local suspects = take_suspects()

  local window = MOST_LANES + held_lanes
  local lanes = redis.call('ZRANGE', keys.ready, '-inf', whole(now_us), 'BYSCORE', 'LIMIT', 0, window)
  local taken_by_lane, spent, next_turns = {}, {}, {}
  for index, lane in ipairs(lanes) do
    if free_slots <= 0 or batch_is_full() then break end
    local quantum = math.ceil(math.min(free_slots, MOST_JOBS - #tickets) / (#lanes - index + 1))
    local taken, is_spent = take_from(lane, quantum)
    if taken > 0 then taken_by_lane[lane] = taken end
    if is_spent then
      spent[#spent + 1] = lane
    elseif taken > 0 or #lanes == window then -- A blocked lane makes way when others wait beyond the window.
      next_turns[#next_turns + 1] = whole(now_us - #lanes + index)
      next_turns[#next_turns + 1] = lane
    end
  end
  has_more = has_more or batch_is_full() or #lanes == window and #tickets > 0

  -- The lease is written before the jobs leave their lanes, so that no failure in between loses one.
  if #tickets > 0 then
    redis.call('ZADD', keys.leases, whole(now_ms + lease_ms), token)
    call_with(lease_fields, 'HSET', lease_key(token))
  end
  if suspects > 0 then redis.call('LTRIM', keys.suspects, suspects, -1) end
  for lane, taken in pairs(taken_by_lane) do
    redis.call('LTRIM', lane_key(lane), taken, -1)
    redis.call('HINCRBY', keys.busy, lane, taken)
  end
  call_with(spent, 'ZREM', keys.ready)
  call_with(next_turns, 'ZADD', keys.ready)
  write_events()
end

local function repeat_claim()
  tickets, has_more = redis.call('HVALS', lease_key(token)), true
  for index, held in ipairs(tickets) do job_keys[index] = job_key(read_ticket(held).id) end
  redis.call('ZADD', keys.leases, whole(now_ms + lease_ms), token)
end

if redis.call('EXISTS', lease_key(token)) == 1 then repeat_claim() else claim() end

local function first_score(key, above)
  return tonumber(redis.call('ZRANGE', key, above, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]) or math.huge
end

local next_turn_ms = (first_score(keys.ready, '(' .. whole(now_us)) - now_us) / 1000
local wait_ms = math.min(first_score(keys.timers, '-inf') - now_ms, next_turn_ms)
return {
  tickets,
  #job_keys > 0 and redis.call('MGET', unpack(job_keys)) or {},
  has_more and 0 or wait_ms < math.huge and math.max(math.ceil(wait_ms), 0) or -1,
  is_recording and 1 or 0,
  catalog_version(),
}
