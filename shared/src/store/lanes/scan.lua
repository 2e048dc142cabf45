-- Reads one page of an index of lanes, which is either a set or a hash with lanes as its fields. Each lane comes with the
-- number that its value starts with.
-- @include usage/include/lane_counts.lua

local PAGE = 2000

local is_set, has_counts = request.index == 'administered', request.index == 'lane_counts'
local found = redis.call(is_set and 'SSCAN' or 'HSCAN', keys[request.index], request.cursor, 'MATCH', request.pattern, 'COUNT', PAGE)
local lanes, numbers = {}, {}
for index = 1, #found[2], is_set and 1 or 2 do
  local value = is_set and '0' or found[2][index + 1]
  local number = has_counts and lane_counts.decode(value).jobs or tonumber(string.match(value, '^%d+')) or 0
  -- A poll channel's events are counted like a lane, but with no jobs.
  if number > 0 or not has_counts then lanes[#lanes + 1], numbers[#lanes + 1] = found[2][index], number end
end
return reply({ cursor = found[1], lanes = lanes, numbers = numbers })
