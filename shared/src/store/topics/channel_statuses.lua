-- Reads how full some channels are, and how their deliveries went.
local statuses = {}
for index, id in ipairs(request.channels) do
  local fields, channel = redis.call('HGETALL', channel_key(id)), {}
  for field = 1, #fields, 2 do channel[fields[field]] = fields[field + 1] end
  local leased = redis.call('ZCOUNT', due_key(id), whole(now_us), '+inf')
  if channel.front and channel.last_deadline + 0 >= now_us then leased = leased + channel.front end
  local by_admin, by_owner = unpack(redis.call('HMGET', control_key(channel.lane or ''), 'is_paused', 'owner_paused'))
  statuses[index] = {
    depth = tonumber(channel.depth) or 0, bytes = math.max(channel.bytes or 0, 0), leased = leased,
    dropped = tonumber(channel.dropped) or 0, dead_letters = math.max(channel.dead_letters or 0, 0),
    is_paused_by_admin = by_admin ~= false, is_paused_by_owner = by_owner ~= false, disabled = channel.disabled,
    is_failing = (tonumber(channel.failing_since_ms) or 0) > 0, last_error = channel.last_error,
    last_error_ms = tonumber(channel.last_error_ms), last_success_ms = tonumber(channel.last_success_ms),
  }
end
return reply({ statuses = statuses })
