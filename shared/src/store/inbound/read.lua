-- Reads one inbound address.
return reply({ record = attach(redis.call('HGET', keys.inbound, request.name)) })
