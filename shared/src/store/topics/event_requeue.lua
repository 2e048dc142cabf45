-- Puts the event of a replayed dead letter at the back of its poll channel. As with a forward, the job does so only
-- while it is leased, and only once however often it runs. The job already counts towards the channel's depth, and is
-- about to end, so even a full channel takes the event.
-- @include redis/include/pubsub.lua
-- @include topics/include/channels.lua

local id, token, job_id, event = request.channel, request.token, request.job_id, payloads[request.event]
if redis.call('EXISTS', channel_key(id)) == 0 or redis.call('HEXISTS', lease_key(token), job_id) == 0
  or redis.call('SISMEMBER', keys.published, job_id) == 1 then
  return reply()
end
redis.call('RPUSH', queue_key(id), event)
redis.call('SADD', keys.published, job_id)
count_in_channel(id, 1, #event, #event)
write_channel_depths()
wake_up('news', id)
return reply()
