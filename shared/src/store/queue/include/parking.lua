-- Keeps thousands of lanes that all wait for the slots of one user or origin from hiding the other lanes. A claim moves
-- such lanes out of `ready` and parks them under their group. The group then stands for all of them in `ready`, with a
-- space before its name. A consumer that has room for the group visits its lanes, longest parked first.
-- @include queue/include/lookups.lua

local parking = {} -- luacheck: ignore 241

function parking.member_of(group) return ' ' .. group end

-- Returns the group that a member of `ready` stands for, or false for a lane.
function parking.group_in(member) return string.byte(member) == 32 and string.sub(member, 2) end

function parking.first_lanes(group, count) return redis.call('ZRANGE', key_for.parked(group), 0, count - 1) end

function parking.park(lanes, group)
  local now, members, fields = whole(now_us), {}, {}
  for index, lane in ipairs(lanes) do
    members[2 * index - 1], members[2 * index], fields[2 * index - 1], fields[2 * index] = now, lane, lane, group
  end
  redis.call('ZADD', keys.ready, 'NX', now, parking.member_of(group))
  for first = 1, #members, MAX_VALUES do
    redis.call('ZADD', key_for.parked(group), 'NX', unpack(members, first, math.min(first + MAX_VALUES - 1, #members)))
  end
  call_with(fields, 'HSET', keys.parked)
end

function parking.unpark(lanes, group)
  local unparked = {}
  for lane, parked_under in pairs(fields_among(keys.parked, lanes)) do
    if parked_under == group then unparked[#unparked + 1] = lane end
  end
  call_with(lanes, 'ZREM', key_for.parked(group))
  call_with(unparked, 'HDEL', keys.parked)
end

-- Whether a claim will reach the lane through its group.
function parking.is_parked(lane)
  local group = redis.call('HGET', keys.parked, lane)
  return group and redis.call('ZSCORE', key_for.parked(group), lane) and redis.call('ZSCORE', keys.ready, parking.member_of(group))
end
