-- Ends attempts. For each job, in one step, the script stores the result, queues the follow-up jobs and logs the
-- events. Then it frees the job, sets its retry timer, or keeps it as a dead letter.
--
-- A job that is not under the given lease is skipped, so a stale token settles nothing. A batch that is sent again gets
-- the same reply.
--
-- Redis does not roll back a script that fails, so this script catches errors and goes on. A job whose outcome cannot
-- be stored stays under its lease, and gets no follow-up jobs or events. An error in updating the counts leaves the
-- jobs settled.
-- @include dead/include/add_letter.lua
-- @include events/include/log.lua
-- @include lanes/include/failures.lua
-- @include lanes/include/lanes.lua
-- @include lanes/include/limits.lua
-- @include lanes/include/rejections.lua
-- @include queue/include/cancelling.lua
-- @include queue/include/ends.lua
-- @include queue/include/lookups.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/preview.lua
-- @include queue/include/results.lua
-- @include queue/include/retries.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include redis/include/repeats.lua
-- @include topics/include/channels.lua
-- @include topics/include/health.lua
-- @include usage/include/usage.lua

local PREVIEW_BYTES = 65536

-- A consumer repeats a batch for as long as Redis is unavailable, so the reply is remembered for a whole day.
local SETTLE_REPLAY_WINDOW_MS = 24 * 3600 * 1000

local earlier = earlier_reply(request.batch)
if earlier then return reply(earlier) end

local NONE = {}
local settled_by_token, released, follow_ups = {}, {}, {}
local stale, unsettled, first_error = 0, 0, nil

-- Returns whether the step ran with no error.
local function guarded(step, ...)
  local is_ok, failure = pcall(step, ...)
  if not is_ok then first_error = first_error or tostring(type(failure) == 'table' and failure.err or failure) end
  return is_ok
end

local function finish(job, item)
  local letter = item.dead_letter
  local ending = item.rejection and 'rejected' or item.has_failed and 'failed' or item.action == 'cancel' and 'cancelled' or 'delivered'
  -- LLEN raises an error if a follow-up job's lane is not a list. We want that error before anything is written.
  for _, follow_up in ipairs(item.follow_ups or NONE) do redis.call('LLEN', lane_key(follow_up.lane)) end
  if letter then
    guarded(count_usage, 'dead', 1, add_letter(job, payloads[letter.outcome], letter.topic, letter.error, letter.has_response))
  elseif has_handlers and job.bytes > 2 * PREVIEW_BYTES then
    -- Events show only a preview, so the record is cut short. Otherwise a backlog of events would keep whole bodies.
    local start = preview(job_key(job.id), PREVIEW_BYTES)
    redis.call('SET', job_key(job.id), start)
    job.shortened_bytes = #start
  end
  job.cause = letter and letter.error or item.rejection
  guarded(end_job, job, ending, letter)
  if item.rejection then note_rejection(job.lane, item.rejection) end
  if item.result then
    results.finish(job, ending == 'failed' and 'error' or 'completed', payloads[item.result], request.result_ttl_ms)
    ended_results[#ended_results + 1] = job.id
  end
end

-- A lease is revoked as a whole, so it has either all the jobs of a group or none of them.
local function settle_group(group)
  local token, ids = group.token, group.ids
  if not settled_by_token[token] and redis.call('HEXISTS', lease_key(token), ids[1]) == 0 then
    stale = stale + #ids
    return
  end
  local settled, first = settled_by_token[token] or {}, 1
  settled_by_token[token] = settled
  for run, lane in ipairs(group.lanes) do
    local count, bytes, event_bytes = group.counts[run], 0, 0
    for index = first, first + count - 1 do
      settled[#settled + 1], bytes = ids[index], bytes + group.record_sizes[index]
      if has_handlers then
        local event = payloads[group.events[index]]
        add_event(ids[index], group.record_sizes[index], group.attempts, event)
        event_bytes = event_bytes + #event
      end
    end
    local bytes_in_redis = end_delivered_jobs(lane, ids, first, first + count - 1, bytes, group.attempts)
    keep_for_events(lane, count, bytes_in_redis + event_bytes)
    if is_of_channel(group.kind) then
      count_channel_job(lane, -count, -bytes)
      channel_health.note({ lane = lane, kind = group.kind })
    end
    count_attempts(lane, count)
    count_in(released, lane, count)
    first = first + count
  end
  for _, parent in ipairs(group.parents) do update_result(parent.id, 'callback', payloads[parent.outcome]) end
end

local function settle_one(item)
  local held = redis.call('HGET', lease_key(item.token), item.id)
  if not held then
    stale = stale + 1
    return
  end
  local job, action = read_ticket(held), item.action
  local was_tried = action ~= 'postpone' and action ~= 'suspend'
  job.attempts, job.crashes = job.attempts + (was_tried and 1 or 0), 0
  if item.is_refused then job.refusals = job.refusals + 1 end

  local cancellation = (item.wait_ms or action == 'suspend') and cancelling.mark_of(job.id)
  local is_stored
  if cancellation then
    -- Of the events that the consumer sent, only the attempt's error is true. The last one announces a retry.
    if action == 'retry' and item.events[1] then add_event(job.id, job.bytes, job.attempts, payloads[item.events[1]]) end
    is_stored, action, item.events, item.follow_ups = guarded(cancelling.end_job, job, cancellation), 'cancel', nil, nil
  elseif item.wait_ms then
    is_stored = guarded(try_again, job, item.wait_ms)
  else
    is_stored = guarded(action == 'suspend' and suspend or finish, job, item)
  end
  if not is_stored then
    unsettled = unsettled + 1
    return
  end

  for _, follow_up in ipairs(item.follow_ups or NONE) do
    follow_ups[#follow_ups + 1] = read_new_job(follow_up, payloads)
    guarded(count_channel_job, follow_up.lane, 1, #follow_up.record)
  end
  if action == 'retry' then guarded(note_error, job, item.error, item.wait_ms) end
  if item.lane_wait_ms then guarded(delay_lane, job.lane, item.lane_wait_ms) end
  if item.parent then update_result(item.parent.id, 'callback', payloads[item.parent.outcome]) end
  for _, event in ipairs(has_handlers and item.events or NONE) do
    add_event(job.id, job.bytes, job.attempts, payloads[event])
    -- The last events of a job may hold its response.
    if job.has_freed_record then keep_for_events(job.lane, 0, #payloads[event]) end
  end
  -- One event that always makes an endpoint hang must not open the circuit for the others, so its retries do not count.
  local is_counted = not (item.is_transport_failure and job.kind == WEBHOOK and job.attempts > 1)
  if was_tried and is_counted then count_attempts(job.lane, item.is_transport_failure and 0 or 1) end
  if (job.kind == PUSH or job.kind == WEBHOOK) and (action == 'retry' or action == 'end') then
    channel_health.note(job, item.error or item.dead_letter and item.dead_letter.error, item.is_gone)
  end
  if not job.stays_busy then count_in(released, job.lane) end
  append(settled_by_token, item.token, item.id)
end

local function end_leases(token, ids)
  if redis.call('HLEN', lease_key(token)) > #ids then return call_with(ids, 'HDEL', lease_key(token)) end
  redis.call('DEL', lease_key(token))
  redis.call('ZREM', keys.leases, token)
end

for _, item in ipairs(request.items) do
  if item.ids then settle_group(item) else settle_one(item) end
end

if #follow_ups > 0 then guarded(add_jobs, follow_ups) end
for token, ids in pairs(settled_by_token) do guarded(end_leases, token, ids) end
local tried_lanes = names_in(answers_by_lane)
look_for_controls(tried_lanes)
guarded(lane_counts.load, tried_lanes)
for lane, answers in pairs(answers_by_lane) do
  if failures_by_lane[lane] or not has_no_control[lane] then guarded(update_breaker, lane, answers, failures_by_lane[lane] or 0) end
end
guarded(note_recovered_lanes, tried_lanes)
guarded(write_rejections)
guarded(channel_health.write)
guarded(release_lanes, released)
for _, step in ipairs(END_STEPS) do guarded(step) end

if has_set_retry_timer then wake_up('work', '') end
local fields = { stale = stale, unsettled = unsettled, error = first_error }
return reply(remember_reply(request.batch, fields, SETTLE_REPLAY_WINDOW_MS))
