-- Ends the suspension of some lanes, and then reads a page of those that are still suspended.
-- @include lanes/include/lanes.lua

local PAGE = 1000

local function resume(lane)
  redis.call('HDEL', control_key(lane), 'is_suspended')
  redis.call('SREM', keys.suspended, lane)
  mark_ready_if_waiting(lane)
end

for _, lane in ipairs(request.lanes) do resume(lane) end

local cursor, lanes = unpack(redis.call('SSCAN', keys.suspended, request.cursor, 'COUNT', PAGE))
local still_suspended = {}
for _, lane in ipairs(lanes) do
  if lane_counts.of(lane).jobs == 0 then resume(lane) else still_suspended[#still_suspended + 1] = lane end
end
return reply({ cursor = cursor, still_suspended = still_suspended })
