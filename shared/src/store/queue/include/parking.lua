-- Keeps thousands of lanes that all wait for the slots of one user or origin from hiding the other lanes. A claim moves
-- such lanes out of `ready` and parks them under their group. The group then stands for all of them in `ready`, with a
-- space before its name. A consumer that has room for the group visits its lanes, longest parked first.
local parking = {} -- luacheck: ignore 241

function parking.member_of(group) return ' ' .. group end

-- Returns the group that a member of `ready` stands for, or false for a lane.
function parking.group_in(member) return string.byte(member) == 32 and string.sub(member, 2) end

function parking.first_lanes(group, count) return redis.call('ZRANGE', key_for.parked(group), 0, count - 1) end

function parking.park(lane, group)
  redis.call('ZADD', keys.ready, 'NX', whole(now_us), parking.member_of(group))
  redis.call('ZADD', key_for.parked(group), 'NX', whole(now_us), lane)
  redis.call('HSET', keys.parked, lane, group)
end

function parking.unpark(lane, group)
  redis.call('ZREM', key_for.parked(group), lane)
  if redis.call('HGET', keys.parked, lane) == group then redis.call('HDEL', keys.parked, lane) end
end

-- Whether a claim will reach the lane through its group.
function parking.is_parked(lane)
  local group = redis.call('HGET', keys.parked, lane)
  return group and redis.call('ZSCORE', key_for.parked(group), lane) and redis.call('ZSCORE', keys.ready, parking.member_of(group))
end
