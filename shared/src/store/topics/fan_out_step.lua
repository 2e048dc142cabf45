-- Gives the next few channels of a stored plan their copies. A step that has been done already does nothing, so several
-- processes may work on one plan.
-- @include topics/include/buffers.lua
-- @include usage/include/shares.lua

local key = key_for.fan_out(request.id)
local next_channel, bytes_left = unpack(redis.call('HMGET', key, 'next', 'bytes'))
if tonumber(next_channel) ~= request.first then return reply({ next = tonumber(next_channel) }) end

shares.start(request.byte_limits, 0)
local reserved_by_buffer = {}
for _, each in ipairs(request.copies) do
  local copy, buffer = each.copy, buffer_of(each.copy.channel)
  if buffer.exists then
    measure_copy(copy, payloads, each.messages)
    if not copy.is_best_effort then
      count_into(buffer, copy)
      count_in(reserved_by_buffer, buffer, copy.count)
      buffer.reserved = buffer.reserved - copy.count
      -- The room was checked when the plan was stored. This only keeps a channel that drops events within its share.
      if buffer.drops then buffer_refusal(buffer, copy) end
    end
    add_copy(copy, payloads, each.messages)
  end
end
write_buffers(request.records, payloads)
for buffer in pairs(reserved_by_buffer) do redis.call('HSET', channel_key(buffer.id), 'reserved', whole(math.max(buffer.reserved, 0))) end

local bytes = request.next and math.min(request.bytes, bytes_left + 0) or bytes_left + 0
if redis.call('HINCRBY', keys.usage, 'fan_out_bytes', whole(-bytes)) <= 0 then redis.call('HDEL', keys.usage, 'fan_out_bytes') end
if request.next then
  redis.call('HSET', key, 'next', request.next, 'bytes', whole(bytes_left - bytes))
  redis.call('ZADD', keys.fan_outs, whole(now_ms), request.id)
else
  redis.call('DEL', key)
  redis.call('ZREM', keys.fan_outs, request.id)
end
return reply({ next = request.next })
