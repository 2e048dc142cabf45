-- Gives out a range of versions for names. Versions follow the clock, so that they still rise after a failover.
local first = math.max((tonumber(redis.call('HGET', keys.format, 'name_version')) or 0) + 1, now_us)
redis.call('HSET', keys.format, 'name_version', whole(first + request.count - 1))
return reply({ first = first })
