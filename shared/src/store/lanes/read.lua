-- Reads the state and limits of some lanes.
-- @include lanes/include/limits.lua
-- @include queue/include/ticket.lua

local function state_of(control, limits, depth, has_waiting)
  if control.is_paused or control.owner_paused then return 'paused' end
  if control.is_suspended then return 'suspended' end
  if limits.is_circuit_open then return 'circuit_open' end
  if depth == 0 then return 'idle' end
  if not has_waiting then return 'active' end
  if control.ramp then return 'recovering' end
  if math.max(control.held_until or 0, control.retry_after or 0) > now_us then return 'retrying' end
  return (limits.free_slots <= 0 or limits.interval or limits.opens_at > now_us) and 'throttled' or 'active'
end

local lanes = {}
for index, lane in ipairs(request.lanes) do
  local control, limits = read_control(lane) or {}, read_limits(lane)
  local window = limits.window
  local first = redis.call('LINDEX', held_back_key(lane), 0) or redis.call('LINDEX', lane_key(lane), 0)
  local depth = lane_counts.of(lane).jobs
  local failed_ms, last_error = string.match(redis.call('HGET', keys.failing, lane) or '', '^(%d+) %d+ (.*)$')
  local rejected, rejected_ms, rejection = string.match(redis.call('HGET', keys.rejections, lane) or '', '^(%d+) (%d+) (.*)$')
  lanes[index] = {
    depth = depth,
    retrying = tonumber(redis.call('HGET', keys.retrying, lane)) or 0,
    in_flight = busy_in(lane),
    oldest_age_s = first and math.max(math.floor(now_ms / 1000) - read_ticket(first).since, 0) or 0,
    state = state_of(control, limits, depth, first),
    limit = control.limit,
    interval_us = control.interval,
    is_ordered = control.is_ordered == 1,
    window = window and {
      max_starts = window.max, period_ms = control.window_ms, starts = window.count, opened_ms = math.floor(window.start / 1000),
      is_pinned = control.pinned_window_max ~= nil,
    },
    is_limit_pinned = control.pinned_limit ~= nil,
    by_admin = { limit = control.admin_limit, interval_us = control.admin_interval, is_paused = control.is_paused == 1 },
    by_owner = { limit = control.owner_limit, interval_us = control.owner_interval, is_paused = control.owner_paused == 1 },
    last_error = last_error and { time_ms = failed_ms + 0, text = last_error },
    rejected = tonumber(rejected or 0),
    last_rejection = rejection and { time_ms = rejected_ms + 0, text = rejection },
  }
end
return reply({ lanes = lanes })
