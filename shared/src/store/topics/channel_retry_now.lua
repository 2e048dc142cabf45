-- Makes a channel's jobs that are waiting for a retry due now. No index lists those jobs, so the script scans all
-- timers, one page in each call, and only if the lane is failing.
-- @include redis/include/pubsub.lua
-- @include usage/include/lane_counts.lua

local PAGE = 1000

local lane, cursor = request.lane, request.cursor
local may_have_timers = request.is_webhook or lane_counts.of(lane).busy > 0
if redis.call('HEXISTS', keys.failing, lane) == 0 or not may_have_timers then return reply({ cursor = '0' }) end
local next_cursor, fields = unpack(redis.call('HSCAN', keys.timed, cursor, 'COUNT', PAGE))
for index = 1, #fields, 2 do
  if string.sub(fields[index + 1], -#lane) == lane then redis.call('ZADD', keys.timers, 'XX', whole(now_us), fields[index]) end
end
if next_cursor == '0' then wake_up('work', '') end
return reply({ cursor = next_cursor })
