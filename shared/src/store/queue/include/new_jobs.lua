-- Queues new jobs.
-- @include events/include/log.lua
-- @include lanes/include/lanes.lua
-- @include queue/include/results.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include usage/include/ledger.lua
-- @include usage/include/usage.lua

-- Completes a request's `JobFields`: sets the job's id, and replaces its payload numbers with the payloads in `sent`.
local function read_new_job(job, sent)
  job.id, job.record = string.sub(job.ticket, 1, 36), sent[job.record]
  if job.result_labels then job.result_labels = sent[job.result_labels] end
  return job
end

-- An ordered lane waits as a whole while its first job waits for a retry. When the lane stops being ordered, this gives
-- that job a timer of its own, so that the other jobs can go on.
local function end_hold(lane)
  local due_us, id = unpack(redis.call('HMGET', control_key(lane), 'held_until', 'held_for'))
  if not (due_us and id) then return end
  local job = due_us + 0 > now_us and (find_in(held_back_key(lane), id, lane) or find_in(lane_key(lane), id, lane))
  if job then
    set_timer(job, due_us + 0)
    redis.call('LREM', job.list, 1, job.text)
    wake_up('work', '')
  end
  redis.call('HDEL', control_key(lane), 'held_until', 'held_for')
end

-- Writes the limits that a caller asked for. With `HSETNX` as the command, limits that the lane already has are kept.
local function apply_lane_limits(lane, limits, command)
  if limits.is_ordered == 0 and command == 'HSET' then end_hold(lane) end
  for field, value in pairs(limits) do redis.call(command, control_key(lane), field, whole(value)) end
  mark_ready_if_waiting(lane)
end

-- Sets a delayed job's timer. Jobs that are due at the same time are set a microsecond apart, to keep their order.
local function delay(job, index)
  local due_us = now_us + index + (job.delay_ms or 0) * 1000
  if job.not_before_ms then
    local from = job.not_before_ms * 1000
    due_us = math.max(due_us, from + redis.call('ZCOUNT', keys.timers, whole(from), whole(from + 999999)))
  end
  local timed = read_ticket(job.ticket .. ' ' .. job.lane)
  timed.since = whole(due_us / 1000000)
  set_timer(timed, due_us)
end

-- `origin` may be nil, and `bytes` is the size of the jobs' records. Call `ledger.write` afterwards.
local function count_new_jobs(lane, count, bytes, origin)
  local counts = lane_counts.change(lane)
  counts.jobs, counts.origin = counts.jobs + count, origin or counts.origin
  ledger.add_to_lane('redis', lane, bytes + count * ledger.JOB_OVERHEAD_BYTES)
end

-- Also writes the ledger, with what the caller has added to it.
local function add_jobs(jobs, pending_event)
  local records, tickets_by_lane, counts, bytes_by_lane, origins, bytes, has_timer = {}, {}, {}, {}, {}, 0, false
  for index = 1, #jobs do
    local job = jobs[index]
    local lane, size = job.lane, #job.record
    records[2 * index - 1], records[2 * index] = job_key(job.id), job.record
    bytes = bytes + size
    count_in(counts, lane)
    count_in(bytes_by_lane, lane, size)
    if job.origin then origins[lane] = job.origin end
    if job.lane_limits then apply_lane_limits(lane, job.lane_limits, 'HSET') end
    if job.result_labels then results.start(job) end
    if job.delay_ms or job.not_before_ms and job.not_before_ms > now_ms then
      delay(job, index)
      has_timer = true
    elseif job.is_first then
      push_to_lanes('LPUSH', { [lane] = { job.ticket } })
    else
      append(tickets_by_lane, lane, job.ticket)
    end
    if has_handlers and has_history(string.sub(job.ticket, -1)) then add_event(job.id, size, 0, pending_event) end
  end
  call_with(records, 'MSET')
  push_to_lanes('RPUSH', tickets_by_lane)
  count_usage('jobs', #jobs, bytes)
  lane_counts.load(names_in(counts))
  for lane, count in pairs(counts) do count_new_jobs(lane, count, bytes_by_lane[lane], origins[lane]) end
  ledger.write()
  if has_timer then wake_up('work', '') end
end
