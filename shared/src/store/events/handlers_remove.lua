-- Retires a handler. Later calls of `handlers_tidy.lua` trim the events that only this handler had not read.
-- @include events/include/log.lua
-- @include redis/include/expiry.lua

local name = request.name
local cursor = redis.call('HGET', keys.cursors, name)
if not cursor then return reply() end
redis.call('HDEL', keys.cursors, name)
redis.call('DEL', key_for.handler(name))
expiry.delete(key_for.handler_lease(name))
redis.call('SADD', keys.retired, name)
return reply({ backlog = log_end() - cursor })
