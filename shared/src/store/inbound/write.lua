-- Writes or deletes an inbound address, unless it has changed since the caller read it.
-- @include usage/include/memory.lua

local name, owner, new = request.name, request.owner, request.new and payloads[request.new]
local old = redis.call('HGET', keys.inbound, name) or nil
if old == new then return reply({ result = 'done' }) end
if old ~= (request.expected and payloads[request.expected]) then return reply({ result = 'changed' }) end
if not old then
  local count = redis.call('ZLEXCOUNT', keys.inbound_owners, '[' .. owner .. ' ', '(' .. owner .. '!')
  if count >= request.max_of_owner then return reply({ result = 'too_many' }) end
  local used, limit = memory_use()
  if used > limit * INTAKE_SHARE then return reply({ result = 'full' }) end
end

if new then
  redis.call('HSET', keys.inbound, name, new)
  redis.call('ZADD', keys.inbound_owners, 0, owner .. ' ' .. name)
else
  redis.call('HDEL', keys.inbound, name)
  redis.call('ZREM', keys.inbound_owners, owner .. ' ' .. name)
end
return reply({ result = 'done' })
