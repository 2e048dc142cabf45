-- Works out what a lane may start, from its control hash: the concurrency limit, rate, ordering, pause, suspension and
-- circuit breaker. Callers, the lane's owner and an admin each have their own limits, and the strictest holds.
-- @include lanes/include/lanes.lua
-- @include queue/include/lookups.lua
-- @include queue/include/ticket.lua

local BREAKING_FAILURES, FIRST_PROBE_MS, MAX_PROBE_MS = 50, 1000, 30000
-- Thousands of customers' endpoints may hang at once, so their circuits open sooner, and their probes become rarer.
local WEBHOOK_BREAKING_FAILURES, WEBHOOK_MAX_PROBE_MS = 10, 300000
-- When its circuit closes, a lane may have FIRST_RAMP jobs in flight. Each response allows one more, and at LAST_RAMP
-- the limit is lifted.
local FIRST_RAMP, LAST_RAMP = 2, 1024
-- If a claim is at most this late, the next start is timed from when the job was due, so the lane keeps up its rate.
local RATE_SLACK_US = 10000

local NO_LIMITS = { free_slots = math.huge, opens_at = 0 }

local function busy_in(lane) return lane_counts.of(lane).busy end

-- Limits that the lane's owner has pinned take the place of those that callers ask for.
local function read_control(lane)
  if has_no_control[lane] then return false end
  local fields, control = redis.call('HGETALL', control_key(lane)), {}
  for index = 1, #fields, 2 do control[fields[index]] = tonumber(fields[index + 1]) end
  if control.pinned_limit then
    control.limit, control.is_ordered = control.pinned_limit, control.pinned_limit == 1 and control.is_ordered or 0
  end
  if control.pinned_window_max then control.window_max, control.window_ms = control.pinned_window_max, control.pinned_window_ms end
  return #fields > 0 and control
end

local function interval_of(control) return math.max(control.interval or 0, control.owner_interval or 0, control.admin_interval or 0) end

-- The circuit never opens for an ordered lane or a push channel's lane. They have few jobs in flight anyway, and holding
-- some jobs back would change their order.
local function is_circuit_open(lane, control)
  if control.is_webhook then return (control.failures or 0) >= WEBHOOK_BREAKING_FAILURES end
  return (control.failures or 0) >= BREAKING_FAILURES and control.is_ordered ~= 1 and not channel_of(lane)
end

-- Returns a table with `free_slots`, how many more jobs the lane may have in flight, and `opens_at`, when it may start
-- the next job. A rate limit adds `interval` and `start`, and a window adds `window`. The circuit breaker's fields are
-- `is_circuit_open`, `probe_at`, `probe_ms` and `max_probe_ms`.
local function read_limits(lane)
  local control = read_control(lane)
  if not control then return NO_LIMITS end
  local unlimited = math.huge
  local max_in_flight = math.min(control.limit or unlimited, control.owner_limit or unlimited, control.admin_limit or unlimited)
  max_in_flight = math.min(max_in_flight, control.ramp or unlimited)
  if control.is_ordered == 1 then max_in_flight = 1 end
  if channel_of(lane) and not control.is_webhook then
    -- A pipeline channel stops calling its webhook while too many answers are waiting to be published.
    max_in_flight = math.min(max_in_flight, 2 * max_in_flight + 1 - lane_counts.of(lane .. ANSWERS).jobs)
  end
  local is_paused = control.is_paused or control.owner_paused or control.is_suspended
  local limits = {
    is_controlled = true, free_slots = is_paused and 0 or max_in_flight - busy_in(lane),
    is_paused = is_paused, opens_at = math.max(control.held_until or 0, control.retry_after or 0),
    is_circuit_open = is_circuit_open(lane, control), probe_at = control.probe_at or 0, probe_ms = control.probe_ms or FIRST_PROBE_MS,
    max_probe_ms = control.is_webhook and WEBHOOK_MAX_PROBE_MS or MAX_PROBE_MS,
  }
  if interval_of(control) > 0 then
    limits.interval = interval_of(control)
    local due = (control.last_start or 0) + limits.interval
    limits.opens_at, limits.start = math.max(limits.opens_at, due), now_us - due <= RATE_SLACK_US and due or now_us
  end
  if control.window_max then
    local is_open = (control.window_start or 0) + control.window_ms * 1000 > now_us
    local window = { max = control.window_max, start = is_open and control.window_start or now_us }
    window.count, window.ends_at = is_open and control.window_count or 0, window.start + control.window_ms * 1000
    limits.window, limits.opens_at = window, math.max(limits.opens_at, window.count >= window.max and window.ends_at or 0)
  end
  return limits
end

local function starts_allowed(limits)
  local at_rate = limits.interval and math.floor((now_us - limits.start) / limits.interval) + 1 or math.huge
  return limits.window and math.min(at_rate, limits.window.max - limits.window.count) or at_rate
end

local function note_starts(lane, limits, count, has_probed)
  if limits.interval and count > 0 then
    local last_start = limits.start + (count - 1) * limits.interval
    redis.call('HSET', control_key(lane), 'last_start', whole(last_start))
    limits.opens_at = last_start + limits.interval
  end
  local window = count > 0 and limits.window
  if window then
    window.count = window.count + count
    redis.call('HSET', control_key(lane), 'window_start', whole(window.start), 'window_count', window.count)
    if window.count >= window.max then limits.opens_at = math.max(limits.opens_at, window.ends_at) end
  end
  if has_probed then
    local wait_ms = math.min(limits.probe_ms * 2, limits.max_probe_ms)
    limits.probe_at = now_us + wait_ms * 1000
    redis.call('HSET', control_key(lane), 'probe_at', whole(limits.probe_at), 'probe_ms', wait_ms)
  end
end

-- Makes a whole lane wait, because its target has asked for that with `Retry-After`.
local function delay_lane(lane, wait_ms)
  local key, until_us = control_key(lane), now_us + wait_ms * 1000
  -- The control hash of a channel's lane is gone if the channel was deleted, and must not be created again.
  if channel_of(lane) and redis.call('EXISTS', key) == 0 then return end
  if until_us > (tonumber(redis.call('HGET', key, 'retry_after')) or 0) then redis.call('HSET', key, 'retry_after', whole(until_us)) end
end

-- Updates a lane's circuit breaker. `answers` attempts got a response, and `failures` attempts after the last of those
-- got none.
local function update_breaker(lane, answers, failures)
  local key, control = control_key(lane), read_control(lane)
  if control and answers > 0 and (control.failures or control.ramp) then
    local ramp = is_circuit_open(lane, control) and FIRST_RAMP or control.ramp and control.ramp + answers
    redis.call('HDEL', key, 'failures', 'probe_at', 'probe_ms', 'ramp')
    if ramp and ramp < LAST_RAMP then redis.call('HSET', key, 'ramp', ramp) end
    mark_ready_if_waiting(lane)
  end
  local is_webhook = control and control.is_webhook
  if failures == 0 or channel_of(lane) and not is_webhook then return end
  has_no_control[lane] = nil
  if redis.call('HINCRBY', key, 'failures', failures) >= (is_webhook and WEBHOOK_BREAKING_FAILURES or BREAKING_FAILURES) then
    redis.call('HSETNX', key, 'probe_at', whole(now_us + FIRST_PROBE_MS * 1000))
  end
end
