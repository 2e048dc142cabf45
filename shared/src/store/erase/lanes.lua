-- Goes through a page of the partition's keys or of its rejections, and forgets what is kept about an owner's empty lanes.
-- @include usage/include/lane_counts.lua

local PAGE = 1000

local function is_forgotten(lane)
  return string.sub(lane, 1, #request.owner + 1) == request.owner .. '/' and lane_counts.of(lane).jobs == 0
end

local cursor, found
if request.is_in_rejections then
  cursor, found = unpack(redis.call('HSCAN', keys.rejections, request.cursor, 'COUNT', PAGE))
  for index = 1, #found, 2 do
    if is_forgotten(found[index]) then
      redis.call('HDEL', keys.rejections, found[index])
      redis.call('ZREM', keys.rejecting, found[index])
    end
  end
else
  cursor, found = unpack(redis.call('SCAN', request.cursor, 'MATCH', control_key(request.owner .. '/*'), 'COUNT', PAGE))
  for _, key in ipairs(found) do
    local lane = string.sub(key, #control_key('') + 1)
    -- A channel that is registered during the erasure needs its limits.
    if is_forgotten(lane) and not string.match(lane, '^[^/]*/channels/') then
      redis.call('DEL', key)
      for _, set in ipairs({ keys.administered, keys.suspended }) do redis.call('SREM', set, lane) end
      for _, sorted_set in ipairs({ keys.set_by_owners, keys.idle }) do redis.call('ZREM', sorted_set, lane) end
    end
  end
end
return reply({ cursor = cursor })
