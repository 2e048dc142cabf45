-- Records how far a handler has got, and extends or releases the caller's lease on it. A cursor only moves forward, so
-- a late or repeated call does no harm.
-- @include events/include/log.lua
-- @include events/include/trim.lua
-- @include redis/include/expiry.lua

local lease = key_for.handler_lease(request.handler)
if expiry.get(lease) == request.token then
  if request.lease_ms == 0 then expiry.delete(lease) else expiry.set_lifetime(lease, request.lease_ms) end
end
local cursor = tonumber(redis.call('HGET', keys.cursors, request.handler))
if cursor and request.reached > cursor and request.reached <= log_end() then
  redis.call('HSET', keys.cursors, request.handler, whole(request.reached))
  trim_events()
end
return reply()
