-- Reads the reply to a request, if one has come.
-- @include redis/include/expiry.lua

local key = key_for.reply(request.request_id)
local message = redis.call('GET', key)
if request.stops_waiting then expiry.delete(key) end
return reply({ message = attach(message ~= '' and message) })
