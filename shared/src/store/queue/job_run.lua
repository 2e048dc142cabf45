-- Ends a job's delay, or its wait for a retry. The job still keeps to its lane's limits.
-- @include lanes/include/lanes.lua
-- @include queue/include/locate.lua
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua

local id = request.id
if not is_unfinished(id) then return reply({ state = 'over' }) end
local place, job = locate(id, request.first_ticket)
if place == 'leased' then return reply({ state = 'in_flight' }) end

if place == 'timed' then
  job.since = whole(math.min(job.since + 0, now_ms / 1000))
  set_timer(job, math.min(now_us, tonumber(redis.call('ZSCORE', keys.timers, id)) or now_us))
  wake_up('work', '')
elseif redis.call('HGET', control_key(job.lane), 'held_for') == id then
  redis.call('HDEL', control_key(job.lane), 'held_until', 'held_for')
  mark_ready_if_waiting(job.lane)
end
return reply({ state = 'due' })
