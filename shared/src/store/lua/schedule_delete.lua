-- Arguments: its owner and id. Jobs that it has queued go on.
local owner, id = next_argument(), next_argument()
redis.call('ZREM', keys.schedules, id)
redis.call('ZREM', keys.schedule_owners, owner .. ' ' .. id)
redis.call('HDEL', keys.last_ticks, id)
return redis.call('DEL', schedule_key(id))
