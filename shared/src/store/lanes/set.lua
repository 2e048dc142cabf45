-- Changes what an admin or the lane's owner has set on a lane.
-- @include lanes/include/lanes.lua
-- @include lanes/include/limits.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/ticket.lua

local MAX_SET_BY_OWNER = 10000

local lane, owner = request.lane, owner_of(request.lane)

local function is_set(field)
  return (request.control[field] or tonumber(redis.call('HGET', control_key(lane), field)) or 0) > 0
end

local is_set_by_owner = is_set('owner_paused') or is_set('owner_limit') or is_set('owner_interval')
  or is_set('pinned_limit') or is_set('pinned_window_max')
local is_administered = is_set_by_owner or is_set('is_paused') or is_set('admin_limit') or is_set('admin_interval')
if is_set_by_owner and not redis.call('ZSCORE', keys.set_by_owners, lane) then
  if redis.call('ZLEXCOUNT', keys.set_by_owners, '[' .. owner .. '/', '(' .. owner .. '0') >= MAX_SET_BY_OWNER then
    return reply({ is_done = false })
  end
end

for field, value in pairs(request.control) do
  if value == 0 then redis.call('HDEL', control_key(lane), field) else redis.call('HSET', control_key(lane), field, whole(value)) end
end
-- Whoever resumes a channel believes that its endpoint is back, so its failures are forgotten.
if request.control.owner_paused == 0 and channel_of(lane) then
  redis.call('HDEL', channel_key(channel_of(lane)), 'disabled', 'failing_since_ms')
  redis.call('SREM', keys.disabled, channel_of(lane))
  redis.call('HDEL', control_key(lane), 'failures', 'probe_at', 'probe_ms')
end
if (request.control.pinned_limit or 0) > 1 then end_hold(lane) end
if is_set_by_owner then redis.call('ZADD', keys.set_by_owners, 0, lane) else redis.call('ZREM', keys.set_by_owners, lane) end
redis.call(is_administered and 'SADD' or 'SREM', keys.administered, lane)
if not is_administered and not channel_of(lane) then redis.call('ZADD', keys.idle, whole(now_ms), lane) end
mark_ready_if_waiting(lane)
return reply({ is_done = true })
