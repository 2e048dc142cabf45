-- Forgets the callers' limits and the circuit breaker's state of lanes that have been idle, and forgets old rejections.
-- Settings that an admin or the owner made are kept.
-- @include lanes/include/limits.lua
-- @include lanes/include/rejections.lua

local PAGE = 1000

local idle = redis.call('ZRANGE', keys.idle, '-inf', whole(now_ms - request.idle_ms), 'BYSCORE', 'LIMIT', 0, PAGE)
for _, lane in ipairs(idle) do
  local limits = read_limits(lane)
  local opens_at = math.max(limits.opens_at, limits.window and limits.window.count > 0 and limits.window.ends_at or 0)
  if lane_counts.of(lane).jobs > 0 then
    redis.call('ZREM', keys.idle, lane)
  -- The lane may not start its next job yet. Forgetting its limits now would let callers exceed a slow rate.
  elseif opens_at > now_us then
    redis.call('ZADD', keys.idle, whole(opens_at / 1000), lane)
  else
    redis.call('HDEL', control_key(lane), 'limit', 'interval', 'is_ordered', 'last_start', 'held_until', 'held_for')
    redis.call('HDEL', control_key(lane), 'window_max', 'window_ms', 'window_start', 'window_count')
    redis.call('HDEL', control_key(lane), 'failures', 'probe_at', 'probe_ms', 'ramp', 'retry_after')
    redis.call('ZREM', keys.idle, lane)
  end
end
forget_rejections(PAGE)
return reply({ has_more = #idle == PAGE })
