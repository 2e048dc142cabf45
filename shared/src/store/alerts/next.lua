-- Removes the alert that the caller has sent from an outbox, and reads the next.
local outbox = keys[request.outbox]
if request.sent then redis.call('ZREM', outbox, request.sent) end
return reply({ alert = redis.call('ZRANGE', outbox, 0, 0)[1] })
