-- Arguments: channel ids. Returns for each: depth, bytes, events dropped, events leased.
local depths = {}
for index, id in ipairs(ARGV) do
  local fields = redis.call('HMGET', channel_key(id), 'depth', 'bytes', 'dropped')
  local leased = redis.call('ZCOUNT', due_key(id), whole(now_us), '+inf')
  depths[index] = { fields[1] or 0, fields[2] or 0, fields[3] or 0, leased }
end
return depths
