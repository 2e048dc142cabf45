-- Turns an event that a poll channel has handed out into a dead letter. A second call finds no event, and does nothing.
-- @include dead/include/add_letter.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/ticket.lua
-- @include topics/include/channels.lua
-- @include topics/include/polled.lua
-- @include usage/include/usage.lua

local id, event, letter = request.channel, request.event_id, request.letter
local new = read_new_job(request.job, payloads)
record_polled(id)
local size = redis.call('HSTRLEN', leased_key(id), event)
if size == 0 then return reply() end

local job = read_ticket(new.ticket .. ' ' .. new.lane)
job.attempts = 1
redis.call('SET', job_key(job.id), new.record)
count_usage('dead', 1, add_letter(job, payloads[letter.outcome], letter.topic, letter.error))
redis.call('HINCRBY', keys.totals, 'failed', 1)

redis.call('ZREM', due_key(id), event)
redis.call('ZREM', returned_key(id), event)
redis.call('HDEL', leased_key(id), event)
count_in_channel(id, -1, NUMBER_WIDTH - size, NUMBER_WIDTH - size)
write_channel_depths()
return reply()
