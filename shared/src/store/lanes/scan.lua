-- Reads one page of an index of lanes, which is either a set or a hash with lanes as its fields. Each lane comes with the
-- number that its value starts with.
local PAGE = 2000

local is_set = request.index == 'administered'
local found = redis.call(is_set and 'SSCAN' or 'HSCAN', keys[request.index], request.cursor, 'MATCH', request.pattern, 'COUNT', PAGE)
local lanes, numbers = {}, {}
for index = 1, #found[2], is_set and 1 or 2 do
  lanes[#lanes + 1], numbers[#lanes + 1] = found[2][index], not is_set and tonumber(string.match(found[2][index + 1], '^%d+')) or 0
end
return reply({ cursor = found[1], lanes = lanes, numbers = numbers })
