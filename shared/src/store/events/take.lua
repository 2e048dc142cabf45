-- Reads a handler's next events, and gives the caller that handler's lease so that no other consumer reads them.
-- It writes nothing if there is nothing to read, or if another consumer has the lease.
-- @include events/include/log.lua
-- @include redis/include/expiry.lua

local MAX_BYTES, STEP = 1024 * 1024, 64

local lease = key_for.handler_lease(request.handler)
local cursor = tonumber(redis.call('HGET', keys.cursors, request.handler))
local may_read = cursor and (expiry.get(lease) or request.token) == request.token
local first = math.max(cursor or 0, request.not_before)

local start = log_start()
local entries, count, bytes, offset = {}, 0, 0, first - start
while may_read and count < request.max_events and bytes < MAX_BYTES do
  local slice = redis.call('LRANGE', keys.events, whole(offset + count), whole(offset + math.min(count + STEP, request.max_events) - 1))
  if #slice == 0 then break end
  for index = 1, #slice do
    if bytes >= MAX_BYTES then break end
    count, bytes = count + 1, bytes + #slice[index]
    entries[count] = slice[index]
  end
end

if count > 0 then expiry.set(lease, request.token, request.lease_ms) end
return reply({ is_registered = cursor ~= nil, first = first, entries = attach_all(entries), log_end = log_end(start) })
