-- Putting jobs into lanes, and keeping count of them.

-- A job that was in this many crashes runs beside ever fewer like it, which shows whether it is the cause.
local SUSPECT_CRASHES = 3
-- Added to a push channel's lane, it names the one in which its webhook's answers wait to be published.
local ANSWERS = '/answers'

-- Waking is always safe: a claim puts a lane that may not go yet back to sleep. Consumers that left a lane with jobs in
-- it come back by themselves, so only a change needs a hint.
local has_hinted_work = false
local function wake(lanes)
  local now = lanes[1] and whole(now_us)
  for first = 1, #lanes, MOST_VALUES do
    local turns = {}
    for index = first, math.min(first + MOST_VALUES - 1, #lanes) do turns[#turns + 1], turns[#turns + 2] = now, lanes[index] end
    if redis.call('ZADD', keys.ready, 'LT', 'CH', unpack(turns)) > 0 and not has_hinted_work then
      hint('work', '')
      has_hinted_work = true
    end
  end
end

local function wake_if_waiting(lane)
  if redis.call('EXISTS', lane_key(lane), held_back_key(lane)) > 0 then wake({ lane }) end
end

local function push_to_lanes(command, tickets_by_lane)
  local lanes = {}
  for lane, tickets in pairs(tickets_by_lane) do
    call_with(tickets, command, lane_key(lane))
    lanes[#lanes + 1] = lane
  end
  wake(lanes)
end

local function count_in(counts, name, count) counts[name] = (counts[name] or 0) + (count or 1) end

local function names_in(counts)
  local names = {}
  for name in pairs(counts) do names[#names + 1] = name end
  return names
end

-- Adds counts to a hash, or with a sign of -1 takes them off, in a few calls however many lanes there are.
-- Returns the lanes that have come to nothing.
local function add_counts(key, counts, sign)
  local lanes, sums, emptied = names_in(counts), {}, {}
  for first = 1, #lanes, MOST_VALUES do
    for index, old in ipairs(redis.call('HMGET', key, unpack(lanes, first, math.min(first + MOST_VALUES - 1, #lanes)))) do
      local lane = lanes[first + index - 1]
      local sum = (old or 0) + sign * counts[lane]
      if sum > 0 then sums[#sums + 1], sums[#sums + 2] = lane, whole(sum) else emptied[#emptied + 1] = lane end
    end
  end
  call_with(sums, 'HSET', key)
  call_with(emptied, 'HDEL', key)
  return emptied
end

-- Most lanes have no control, and one call can show that for a whole batch. Whoever makes one must clear its lane here.
local is_plain = {}
local function look_for_controls(lanes)
  local controls = {}
  for index, lane in ipairs(lanes) do controls[index] = control_key(lane) end
  if #lanes > 0 and #lanes < MOST_VALUES and redis.call('EXISTS', unpack(controls)) == 0 then
    for _, lane in ipairs(lanes) do is_plain[lane] = true end
  end
end

local function has_control(lane) return not is_plain[lane] and redis.call('EXISTS', control_key(lane)) == 1 end

-- Jobs have left these lanes' count of busy ones. A lane that was set aside at its limit may be able to go on.
local function release_lanes(count_by_lane)
  add_counts(keys.busy, count_by_lane, -1)
  for lane in pairs(count_by_lane) do
    if has_control(lane) then
      wake_if_waiting(lane)
      if channel_of(lane) and string.sub(lane, -#ANSWERS) == ANSWERS then
        wake_if_waiting(string.sub(lane, 1, -#ANSWERS - 1))
      end
    end
  end
end

local function set_timer(job, due_us)
  redis.call('HSET', keys.timed, job.id, write_held(job))
  redis.call('ZADD', keys.timers, whole(due_us), job.id)
end

-- Reads one new job from the arguments, as `NewJob` writes it. What few jobs have comes first, each behind a `+` word.
local function next_new_job()
  -- Its usual fields are named at once, or the table would grow three times.
  local job, word = { lane = false, ticket = false, record = false, id = false }, next_argument()
  while string.byte(word) == 43 do
    if word == '+wishes' then
      job.wishes = { limit = next_argument(), interval = next_argument(), is_ordered = next_argument() }
    elseif word == '+key' then
      job.key, job.fingerprint = next_argument(), next_argument()
    else
      job[string.sub(word, 2)] = next_argument()
    end
    word = next_argument()
  end
  job.lane, job.ticket, job.record = word, next_argument(), next_argument()
  job.id = string.sub(job.ticket, 1, 36)
  return job
end

-- The retry that an ordered lane waits with gets a timer of its own.
local function end_hold(lane)
  local due_us, id = unpack(redis.call('HMGET', control_key(lane), 'held_until', 'held_for'))
  if not (due_us and id) then return end
  local job = due_us + 0 > now_us and (find_in(held_back_key(lane), id, lane) or find_in(lane_key(lane), id, lane))
  if job then
    set_timer(job, due_us + 0)
    redis.call('LREM', job.list, 1, job.text)
    hint('work', '')
  end
  redis.call('HDEL', control_key(lane), 'held_until', 'held_for')
end

-- What a caller asks of a lane. With `HSETNX`, it yields to what the lane has.
local function apply_wishes(lane, wishes, command)
  if wishes.is_ordered == '0' and command == 'HSET' then end_hold(lane) end
  for field, value in pairs(wishes) do
    if value ~= '' then redis.call(command, control_key(lane), field, value) end
  end
  wake_if_waiting(lane)
end

local function start_result(job)
  redis.call('DEL', result_key(job.id))
  redis.call('HSET', result_key(job.id), 'owner', owner_of(job.lane), 'about', job.about, 'state', 'pending')
end

-- Jobs that are due together get a microsecond each, and so keep their order.
local function delay(job, index)
  local due_us = now_us + index + (job.delay or 0) * 1000
  if job.not_before then
    local from = job.not_before * 1000
    due_us = math.max(due_us, from + redis.call('ZCOUNT', keys.timers, whole(from), whole(from + 999999)))
  end
  local timed = read_ticket(job.ticket .. ' ' .. job.lane)
  timed.since = whole(due_us / 1000000)
  set_timer(timed, due_us)
end

local function add_jobs(jobs, pending_change)
  local records, tickets_by_lane, counts, bytes, has_timer = {}, {}, {}, 0, false
  for index, job in ipairs(jobs) do
    records[2 * index - 1], records[2 * index] = job_key(job.id), job.record
    bytes = bytes + #job.record
    count_in(counts, job.lane)
    if job.wishes then apply_wishes(job.lane, job.wishes, 'HSET') end
    if job.about then start_result(job) end
    if job.delay or job.not_before and job.not_before + 0 > now_ms then
      delay(job, index)
      has_timer = true
    else
      append(tickets_by_lane, job.lane, job.ticket)
    end
    if is_recording and has_history(string.sub(job.ticket, -1)) then add_event(job.id, 0, pending_change) end
  end
  call_with(records, 'MSET')
  push_to_lanes('RPUSH', tickets_by_lane)
  add_counts(keys.depths, counts, 1)
  count_usage('jobs', #jobs, bytes)
  if has_timer then hint('work', '') end
end

-- These jobs have had their turn once already, so they go to the front, in the order given.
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
