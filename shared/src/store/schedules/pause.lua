-- Pauses a schedule, or resumes it if the request has its next tick.
-- @include schedules/include/schedules.lua

local id = request.id
if not request.next_tick_ms then
  schedules.pause(id)
  return reply()
end

local paused_tick_ms = redis.call('HGET', keys.paused_schedules, id)
if paused_tick_ms then
  -- A schedule whose start was delayed must not start early because it was paused meanwhile.
  redis.call('ZADD', keys.schedules, whole(math.max(request.next_tick_ms, paused_tick_ms + 0)), id)
  redis.call('HDEL', keys.paused_schedules, id)
end
return reply()
