-- Checks that each of the given unfinished jobs is in a lane, has a timer or is under a lease. A job whose lane is too
-- long to search is skipped, and a later pass checks it once the lane has drained.
-- @include lanes/include/lanes.lua
-- @include queue/include/audit.lua
-- @include queue/include/locate.lua
-- @include queue/include/ticket.lua

start_audit(request.repairs)

local MAX_LANE_SEARCHED, MAX_SEARCHED = 2000, 20000

local held, ids_by_lane, searched = read_held_jobs(), {}, 0

local function waiting_ids(lane)
  local length, ids = length_of(lane_key(lane)) + length_of(held_back_key(lane)), {}
  if length > MAX_LANE_SEARCHED or searched + length > MAX_SEARCHED then return false end
  searched = searched + length
  for _, list in ipairs({ lane_key(lane), held_back_key(lane) }) do
    local tickets = redis.pcall('LRANGE', list, 0, -1)
    -- If another program has overwritten the list with another type, the job could not be queued there anyway.
    if tickets.err then return false end
    for _, ticket in ipairs(tickets) do ids[string.sub(ticket, 1, 36)] = true end
  end
  return ids
end

local function has_no_place(id, lane)
  if held.has[id] or not is_unfinished(id) or redis.call('ZSCORE', keys.timers, id) then return false end
  if ids_by_lane[lane] == nil then ids_by_lane[lane] = waiting_ids(lane) end
  return ids_by_lane[lane] and not ids_by_lane[lane][id] and redis.call('HEXISTS', keys.timed, id) == 0
end

for _, first_held in ipairs(held and request.first_tickets or {}) do
  local first = read_ticket(first_held)
  if has_no_place(first.id, first.lane) and found(first.lane, 'a job is in no lane, timer or lease') then
    local lane = first.lane
    push_to_lanes('RPUSH', { [lane] = { write_ticket(ticket_by_id(first_held)) } })
    -- The error that stranded the job may or may not have subtracted it from the lane's depth.
    if lane_counts.of(lane).jobs == 0 then lane_counts.change(lane).jobs = 1 end
  end
end
lane_counts.write()
return reply({ findings = findings })
