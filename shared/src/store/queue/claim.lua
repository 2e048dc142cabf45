-- Moves jobs whose timer is due to their lanes. Then leases jobs from the ready lanes in rotation, as far as the
-- consumer has room. If the token names an existing lease, the call is a repeat: it claims nothing, and returns that
-- lease's jobs again. When there is nothing to do, the script writes nothing.
-- @include events/include/log.lua
-- @include lanes/include/lanes.lua
-- @include lanes/include/limits.lua
-- @include queue/include/capacity.lua
-- @include queue/include/claimed.lua
-- @include queue/include/lookups.lua
-- @include queue/include/parking.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include topics/include/channels.lua

local MAX_LANES = 128
-- Lua hashes every byte that passes through it. So the caller reads the records itself, unless they are so few that
-- another round trip would cost more.
local MAX_INCLUDED_BYTES = 32 * 1024
-- How long a lane waits when its first job needs something that no wake-up announces.
local RECHECK_US = 500000

local token, lease_ms = request.token, request.lease_ms
request.processing_event = payloads[request.processing_event]
local window = MAX_LANES + math.min(#names_in(request.capacity.held_by_lane), MAX_VALUES)
read_capacity(request.capacity, request.max_in_flight)

-- Usually none of these keys exists, which one call shows.
local has_rare_keys = redis.call('EXISTS', keys.max_in_flight, keys.max_bytes, keys.cancelled, keys.suspects, keys.timers) > 0

-- The request has only the limits from config files. Accounts may be too many to send, so theirs are looked up.
if has_rare_keys then
  for key, limits in pairs({ [keys.max_in_flight] = request.max_in_flight, [keys.max_bytes] = request.byte_limits }) do
    local function look_up(known, user)
      known[user] = tonumber(redis.call('HGET', key, user)) or false
      return known[user]
    end
    if redis.call('EXISTS', key) == 1 then setmetatable(limits, { __index = look_up }) end
  end
end

local has_more, left_jobs_behind, has_limited_lane = false, false, false
-- The origins of the lanes that gave jobs, except of an origin's default lane.
local origins = {}
local has_cancelled = has_rare_keys and redis.call('EXISTS', keys.cancelled) == 1

local function promote_due_timers()
  local due = redis.call('ZRANGE', keys.timers, '-inf', whole(now_us), 'BYSCORE', 'LIMIT', '0', whole(MAX_JOBS))
  if #due == 0 then return end
  local to_front, to_back, released = {}, {}, {}
  for index, held in ipairs(redis.call('HMGET', keys.timed, unpack(due))) do
    local job = read_ticket(held or due[index])
    if keeps_slot(job.kind) then count_in(released, job.lane) end
    local was_delayed = job.attempts == 0 and not is_of_channel(job.kind)
    if was_delayed then append(to_back, job.lane, write_ticket(job)) else to_front[#to_front + 1] = job end
  end
  return_to_lanes(to_front)
  push_to_lanes('RPUSH', to_back)
  release_lanes(released)
  call_with(due, 'ZREM', keys.timers)
  call_with(due, 'HDEL', keys.timed)
end

-- The share of a consumer's room for suspects that a job takes. With each crash the job runs beside fewer suspects: it
-- is one of at most 32, then one of 4, and then the only one.
local function suspicion(crashes)
  return crashes < SUSPECT_CRASHES and 0 or math.min(8 ^ (crashes - SUSPECT_CRASHES) / 32, 1)
end

-- Claims suspects, and returns their held tickets. Suspects already count as busy, so the concurrency limit does not
-- apply to them. They still wait while their lane is paused or may not start a job yet.
local function take_suspects()
  local room, taken, blocked = 1, {}, {}
  local suspects = redis.call('LRANGE', keys.suspects, '0', whole(MAX_JOBS))
  for _, crashes in ipairs(request.capacity.crashes) do room = room - suspicion(crashes) end
  for _, held in ipairs(suspects) do
    local job = read_ticket(held)
    local limits = read_limits(job.lane)
    if not limits.is_paused and limits.opens_at <= now_us then
      room = room - suspicion(job.crashes)
      local is_taken, must_wait = false, false
      if room >= 0 then is_taken, must_wait = take(write_ticket(job), job.lane, { slots = 0, bytes = 0 }, request) end
      if is_taken then
        count_for_groups(owner_of(job.lane), origin_of(job.lane), 1, job.bytes)
        note_starts(job.lane, limits, 1)
        taken[#taken + 1] = held
      elseif must_wait then
        room, blocked[#blocked + 1] = room + suspicion(job.crashes), held
      else
        break
      end
    else
      blocked[#blocked + 1] = held
    end
  end
  -- Suspects that cannot run move to the back of a long list. A claim reads only the front, so enough of them would
  -- hide all the others.
  for _, held in ipairs(#suspects > MAX_JOBS and blocked or {}) do
    redis.call('RPUSH', keys.suspects, held)
    redis.call('LREM', keys.suspects, 1, held)
  end
  return taken
end

-- A webhook channel's ticket does not have its retries, which are a setting of the channel.
local function has_retries_left(job) return job.kind == WEBHOOK or job.attempts + 1 < job.max_attempts + 0 end

-- Takes up to `quantum` jobs from the front of a lane. The lane itself is not changed here: the returned table tells
-- `finish_visit` what to write. Jobs that an open circuit held back are older, so they go first: one at a time as
-- probes while the circuit is open, and all of them once it has closed.
local function visit_lane(lane, user, quantum, has_held_back)
  local limits, origin = read_limits(lane), origin_of(lane)
  local visit = { lane = lane, limits = limits, list = lane_key(lane), removed = 0, taken = 0, is_empty = false, may_yield_more = false }
  if has_held_back then visit.has_held_back = true end
  if limits.free_slots <= 0 or limits.opens_at > now_us then return visit end

  local group_slots, group_bytes, full_group = room_of_group(user, origin)
  if full_group then visit.full_group = full_group end
  local wanted, holds_back = math.min(quantum, group_slots, limits.free_slots, starts_allowed(limits)), limits.is_circuit_open
  if has_held_back and (not holds_back or limits.probe_at <= now_us) then
    visit.list, visit.is_probe, wanted, holds_back = held_back_key(lane), holds_back, holds_back and math.min(wanted, 1) or wanted, false
  end
  local holding = holding_in(held_by_lane, lane)
  local allowed, bytes_before = slots_for(holding.slots, wanted), holding.bytes
  if allowed == 0 then return visit end

  -- If another program has overwritten the list with another type, it reads as empty and other lanes go on.
  local waiting = redis.pcall('LRANGE', visit.list, '0', whole(holds_back and MAX_JOBS or allowed))
  for index = 1, #waiting do
    local ticket = waiting[index]
    if has_cancelled and redis.call('SISMEMBER', keys.cancelled, string.sub(ticket, 1, 36)) == 1 then
      append(visit, 'cancelled', string.sub(ticket, 1, 36))
    elseif holds_back and has_retries_left(read_ticket(ticket)) then
      append(visit, 'held_back', ticket)
    elseif visit.taken < allowed and holding.bytes - bytes_before < group_bytes then
      local is_taken, must_wait = take(ticket, lane, holding, request)
      if must_wait then visit.must_wait = true end
      if not is_taken then break end
      visit.taken = visit.taken + 1
    else
      break
    end
    visit.removed = visit.removed + 1
  end
  count_for_groups(user, origin, visit.taken, holding.bytes - bytes_before)
  visit.is_empty = visit.removed == #waiting and visit.removed == visit.taken
  visit.may_yield_more = visit.taken == quantum or visit.removed == #waiting or visit.is_probe and visit.taken == 1
  return visit
end

-- Visits lanes in order until the batch is full. Their keys are looked up a page at a time, and not at all once their
-- user has no room, since a claim reads many more lanes than it may need.
local function visit_lanes(lanes)
  local visits, is_full, looked_up, has_held_back = {}, {}, 0, nil
  for index, lane in ipairs(lanes) do
    if batch_is_full() then break end
    local user = owner_of(lane)
    if is_full[user] then
      visits[index] = { lane = lane, limits = NO_LIMITS, removed = 0, taken = 0, full_group = user }
    else
      if index > looked_up then
        looked_up = math.min(index + math.min(MAX_LANES, room_of_group(user, user) + 1) - 1, #lanes)
        local page = { unpack(lanes, index, looked_up) }
        lane_counts.load(page)
        look_for_controls(page)
        -- Held-back jobs can remain after the circuit breaker's state is gone, so we check the lists themselves.
        has_held_back = lanes_with(held_back_key, page)
      end
      local sharing = math.min(#lanes - index + 1, MAX_LANES - (index - 1) % MAX_LANES)
      visits[index] = visit_lane(lane, user, math.ceil(math.min(free_slots, MAX_JOBS - #tickets) / sharing), has_held_back[lane])
      if visits[index].full_group == user then is_full[user] = true end
    end
  end
  return visits
end

-- Writes the changes of a visit. Returns when the lane is next ready, or false if it must wait for something else to
-- mark it ready, such as a new job or a settled one.
local function finish_visit(visit, emptied_lists)
  local lane, limits = visit.lane, visit.limits
  local is_simple = not (limits.is_controlled or visit.has_held_back)
  if visit.held_back then call_with(visit.held_back, 'RPUSH', held_back_key(lane)) end
  if visit.removed > 0 and visit.is_empty and is_simple then
    emptied_lists[#emptied_lists + 1] = visit.list
  elseif visit.removed > 0 then
    redis.call('LTRIM', visit.list, whole(visit.removed), '-1')
  end
  if visit.cancelled then call_with(visit.cancelled, 'SREM', keys.cancelled) end
  if is_simple then return not visit.is_empty and now_us end

  note_starts(lane, limits, visit.taken, visit.is_probe and visit.taken > 0)
  if visit.taken >= limits.free_slots then return false end
  if redis.call('EXISTS', lane_key(lane)) == 1 then return math.max(now_us, limits.opens_at) end
  local has_held_back = redis.call('EXISTS', held_back_key(lane)) == 1
  return has_held_back and math.max(now_us, limits.opens_at, limits.is_circuit_open and limits.probe_at or 0)
end

-- Returns the lanes to visit. A group in `ready` gives as many of its parked lanes as the consumer has room for. Also
-- returns the group that each such lane came from, and the groups, each with whether it gave any.
local function choose_lanes(members)
  local lanes, is_chosen, parked_under, groups = {}, {}, {}, {}
  local function choose(lane)
    if not is_chosen[lane] then is_chosen[lane], lanes[#lanes + 1] = true, lane end
  end
  for _, member in ipairs(members) do
    local group = parking.group_in(member)
    if group then
      local count = math.min(room_of_group(owner_of(group), group), MAX_LANES, 2 * window - #lanes)
      groups[group] = count > 0
      for _, lane in ipairs(count > 0 and parking.first_lanes(group, count) or {}) do
        choose(lane)
        parked_under[lane] = parked_under[lane] or group
      end
    else
      choose(member)
    end
  end
  return lanes, parked_under, groups
end

-- Puts each visited lane where it must wait next. `is_crowded` says that there may be more ready lanes than we read.
-- Then even a blocked lane must make way for them: it is parked, or moves to the back.
local function finish_visits(visits, parked_under, groups, is_crowded)
  local not_ready, emptied_lists, ready_again, to_park, to_unpark, made_progress = {}, {}, {}, {}, {}, #tickets > 0
  local function ready_at(time_us, member) ready_again[#ready_again + 1], ready_again[#ready_again + 2] = whole(time_us), member end

  for index, visit in ipairs(visits) do
    local lane, old_group, due_us = visit.lane, parked_under[visit.lane], finish_visit(visit, emptied_lists)
    if due_us == now_us and visit.must_wait then due_us = now_us + RECHECK_US end
    local new_group = due_us == now_us and (is_crowded or old_group or groups[visit.full_group] ~= nil) and visit.full_group or nil
    if visit.taken > 0 then
      local counts = lane_counts.change(lane)
      counts.busy = counts.busy + visit.taken
      if counts.origin then origins[lane] = counts.origin end
    end
    has_more = has_more or due_us == now_us and visit.may_yield_more or old_group and old_group ~= new_group
    made_progress = made_progress or due_us ~= now_us or new_group ~= old_group
    left_jobs_behind, has_limited_lane = left_jobs_behind or due_us == now_us, has_limited_lane or visit.limits.is_controlled == true
    if new_group then append(to_park, new_group, lane) end
    if old_group and old_group ~= new_group then append(to_unpark, old_group, lane) end
    if new_group or not due_us then
      not_ready[#not_ready + 1] = lane
    elseif due_us > now_us or visit.removed > 0 or is_crowded or old_group then
      ready_at(due_us > now_us and due_us or now_us - #visits + index, lane)
    end
  end
  for group, lanes in pairs(to_park) do parking.park(lanes, group) end
  for group, lanes in pairs(to_unpark) do parking.unpark(lanes, group) end
  for group, gave_lanes in pairs(groups) do
    if redis.call('EXISTS', key_for.parked(group)) == 0 then
      not_ready[#not_ready + 1] = parking.member_of(group)
    else
      left_jobs_behind = true
      if gave_lanes or is_crowded then ready_at(now_us, parking.member_of(group)) end
    end
  end
  has_more = has_more or batch_is_full() or is_crowded and made_progress
  call_with(emptied_lists, 'DEL')
  lane_counts.write()
  call_with(ready_again, 'ZADD', keys.ready)
  call_with(not_ready, 'ZREM', keys.ready)
end

local function claim()
  if has_rare_keys then promote_due_timers() end
  local suspects = has_rare_keys and take_suspects() or {}

  local members = redis.call('ZRANGE', keys.ready, '-inf', whole(now_us), 'BYSCORE', 'LIMIT', '0', whole(window))
  local lanes, parked_under, groups = choose_lanes(members)
  local visits = visit_lanes(lanes)

  -- The lease is written before the jobs leave their lanes, so that no failure in between loses one.
  if #tickets > 0 then
    redis.call('ZADD', keys.leases, whole(now_ms + lease_ms), token)
    call_with(lease_fields, 'HSET', lease_key(token))
  end
  for _, held in ipairs(suspects) do redis.call('LREM', keys.suspects, 1, held) end
  finish_visits(visits, parked_under, groups, #members == window)
  write_events()
end

local function repeat_claim()
  tickets, has_more = redis.call('HVALS', lease_key(token)), true
  for _, held in ipairs(tickets) do claimed_bytes = claimed_bytes + read_ticket(held).bytes end
  redis.call('ZADD', keys.leases, whole(now_ms + lease_ms), token)
end

if redis.call('EXISTS', lease_key(token)) == 1 then repeat_claim() else claim() end

local function read_records()
  local job_keys = {}
  for index, held in ipairs(tickets) do job_keys[index] = job_key(string.sub(held, 1, 36)) end
  return #job_keys > 0 and redis.call('MGET', unpack(job_keys)) or {}
end

local function first_score(key, above)
  return tonumber(redis.call('ZRANGE', key, above, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]) or math.huge
end

local next_us = has_more and now_us
  or math.min(has_rare_keys and first_score(keys.timers, '-inf') or math.huge, first_score(keys.ready, '(' .. whole(now_us)))
return reply({
  tickets = tickets,
  origins = next(origins) and origins,
  records = claimed_bytes <= MAX_INCLUDED_BYTES and attach_all(read_records()) or nil,
  next_claim_in_ms = next_us < math.huge and math.max(math.ceil((next_us - now_us) / 1000), 0) or nil,
  left_jobs_behind = left_jobs_behind,
  has_limited_lane = has_limited_lane,
  has_handlers = has_handlers,
  catalog = catalog_version(),
})
