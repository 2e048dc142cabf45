-- Returns an unfinished job's progress: whether it is in flight, its attempts, when it is due, and its last error.
-- @include queue/include/locate.lua

local id = request.id
if not is_unfinished(id) then return reply({ is_over = true }) end
local place, job = locate(id, request.first_ticket)
local due_us = place == 'timed' and redis.call('ZSCORE', keys.timers, id)
  or redis.call('HGET', control_key(job.lane), 'held_for') == id and redis.call('HGET', control_key(job.lane), 'held_until')
due_us = tonumber(due_us) or 0
return reply({
  is_in_flight = place == 'leased',
  is_cancelling = redis.call('HEXISTS', keys.cancelling, id) == 1,
  attempts = job.attempts,
  due_ms = due_us > 0 and math.floor(due_us / 1000) or nil,
  last_error = redis.call('HGET', keys.last_errors, id) or nil,
})
