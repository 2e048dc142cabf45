-- Reads a page of the ledger: of its users, or of the lanes in one place.
-- @include usage/include/lane_counts.lua

local PAGE = 1000

local key = request.index == 'users' and keys.user_bytes or request.index == 'redis' and keys.lane_counts or keys.lane_overflow
local cursor, fields = unpack(redis.call('HSCAN', key, request.cursor, 'MATCH', request.pattern, 'COUNT', PAGE))
local users, lanes = {}, {}
for index = 1, #fields, 2 do
  local name, value = fields[index], fields[index + 1]
  if request.index == 'users' then
    for place, kinds in pairs(cmsgpack.unpack(value)) do
      for kind, bytes in pairs(kinds) do users[#users + 1] = { name = name, kind = kind, bytes = bytes, is_moved = place == 'overflow' } end
    end
  else
    lanes[#lanes + 1] = { name = name, bytes = request.index == 'redis' and lane_counts.decode(value).bytes or value + 0 }
  end
end
return reply({ cursor = cursor, users = users, lanes = lanes })
