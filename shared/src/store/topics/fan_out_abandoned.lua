-- Reads a stored plan that has made no progress for a while, because its publisher died or lost Redis.
local ABANDONED_AFTER_MS = 2000

local id = redis.call('ZRANGE', keys.fan_outs, '-inf', whole(now_ms - ABANDONED_AFTER_MS), 'BYSCORE', 'LIMIT', 0, 1)[1]
if not id then return reply() end
redis.call('ZADD', keys.fan_outs, whole(now_ms), id)
local plan, next_channel = unpack(redis.call('HMGET', key_for.fan_out(id), 'plan', 'next'))
return reply({ abandoned = { id = id, record = attach(plan or ''), next = tonumber(next_channel) or 0 } })
