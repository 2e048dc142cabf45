-- Reads the work that may still write what it has read before an erasure: handlers' batches, and large publishes.
-- @include events/include/log.lua
-- @include redis/include/expiry.lua

local batches = {}
for handler, cursor in pairs((read_cursors())) do
  if expiry.get(key_for.handler_lease(handler)) then batches[#batches + 1] = { handler = handler, first = cursor } end
end
return reply({ batches = batches, plans = redis.call('ZRANGE', keys.fan_outs, 0, -1) })
