-- Removes the tickets of cancelled jobs from the next part of one list.
-- @include queue/include/cancelled.lua

local name, position = unpack(redis.call('HRANDFIELD', keys.sweeps, 1, 'WITHVALUES'))
if not name then return reply({ has_more = false }) end
local needs_another_pass, next_position = position + 0 < 0, sweep_list(prefix .. name, math.abs(position))
if needs_another_pass then next_position = -(next_position or 0) end
if next_position and redis.call('EXISTS', keys.cancelled) == 1 then
  redis.call('HSET', keys.sweeps, name, whole(next_position))
else
  redis.call('HDEL', keys.sweeps, name)
end
return reply({ has_more = redis.call('EXISTS', keys.sweeps) == 1 })
