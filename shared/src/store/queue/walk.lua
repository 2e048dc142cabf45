-- Reads a bounded number of unfinished jobs from one place: those in flight, those with a timer, or some lanes' lists.
-- @include queue/include/positions.lua
-- @include queue/include/preview.lua
-- @include queue/include/search.lua
-- @include queue/include/ticket.lua

local MAX_EXAMINED, STEP = 2000, 100

local jobs, bytes, examined, position = {}, 0, 0, request.position
local has_cancelled = redis.call('EXISTS', keys.cancelled) == 1

local function is_full() return #jobs >= request.max_jobs or bytes >= request.max_bytes or examined >= MAX_EXAMINED end

-- `fields` says where the job is.
local function examine(held, fields)
  examined = examined + 1
  local job = read_ticket(held)
  local state = fields.is_in_flight and 'processing' or job.attempts > 0 and 'retrying' or 'pending'
  if job.damaged or (request.lane or job.lane) ~= job.lane or (request.state or state) ~= state then return end
  if request.owner and request.owner ~= owner_of(job.lane) then return end
  if job.since + 0 < (request.since_s or 0) or job.since + 0 > (request.until_s or math.huge) then return end
  if request.only_waiting_for_time and not ((fields.due_ms or 0) > now_ms or fields.listed and state == 'retrying') then return end
  fields.last_error = job.attempts > 0 and redis.call('HGET', keys.last_errors, job.id) or nil
  if not may_match(request.search, job.id, fields.last_error) then return end
  local record, size = preview(job_key(job.id), request.preview_bytes)
  fields.ticket, fields.preview = held, attach(record)
  jobs[#jobs + 1], bytes = fields, bytes + size
end

-- A position goes to the caller, who must not learn the ids of other users' jobs. This text sorts just after the id.
-- It has half of the id, which is enough that no other job's id starts alike.
local function just_after(id) return string.sub(id, 1, 18) .. '~' end

-- Each walk returns whether it has reached its end, and notes in `position` how far it has got.
local walks = {}

-- These jobs are few, since consumers have a bounded number of slots. They are walked in the order of their ids.
function walks.leased()
  local all, is_leased = redis.call('LRANGE', keys.suspects, 0, -1), {}
  for _, token in ipairs(redis.call('ZRANGE', keys.leases, 0, -1)) do
    for _, held in ipairs(redis.call('HVALS', lease_key(token))) do all[#all + 1], is_leased[held] = held, true end
  end
  table.sort(all)
  for _, held in ipairs(all) do
    if string.sub(held, 1, 36) > (position.after_id or '') then
      if is_full() then return false end
      examine(held, { is_in_flight = is_leased[held] })
      position.after_id = just_after(held)
    end
  end
  return true
end

function walks.timers()
  local rank = positions.in_sorted_set(keys.timers, position.in_set)
  repeat
    local found = redis.call('ZRANGE', keys.timers, rank, rank + STEP - 1, 'WITHSCORES')
    for index = 1, #found, 2 do
      if is_full() then return false end
      local id, due_us = found[index], found[index + 1] + 0
      examine(redis.call('HGET', keys.timed, id) or id, { due_ms = math.floor(due_us / 1000) })
      position.in_set, rank = { score = due_us, member = just_after(id) }, rank + 1
    end
  until #found < 2 * STEP
  return true
end

local function walk_list(lane, is_held_back)
  local list = (is_held_back and held_back_key or lane_key)(lane)
  local index = positions.in_list(list, position.in_list)
  position.lane, position.is_past_held_back, examined = lane, not is_held_back, examined + 1
  repeat
    local tickets = redis.pcall('LRANGE', list, index, index + STEP - 1)
    for _, ticket in ipairs(tickets) do
      if is_full() then return false end
      if has_cancelled and redis.call('SISMEMBER', keys.cancelled, string.sub(ticket, 1, 36)) == 1 then
        examined = examined + 1
      else
        examine(ticket .. ' ' .. lane, { listed = { is_held_back = is_held_back, index = index } })
      end
      position.in_list, index = { index = index, ticket = ticket }, index + 1
      -- In a list, only the first job of an ordered lane can be waiting for a time.
      if request.only_waiting_for_time then break end
    end
  until #tickets < STEP or request.only_waiting_for_time
  position.in_list = nil
  return true
end

-- The first of the request's lanes is the one that `position` is in, if it is in one.
function walks.lanes()
  for _, lane in ipairs(request.lanes) do
    if position.lane ~= lane then position = {} end
    if not (position.is_past_held_back or walk_list(lane, true)) or not walk_list(lane, false) then return false end
  end
  return true
end

local is_finished = walks[request.place]()
-- An empty table would be sent as a list.
position.is_past_held_back = position.is_past_held_back or false
return reply({ jobs = jobs, position = position, is_finished = is_finished })
