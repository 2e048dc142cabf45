-- Accepts a batch of new jobs and schedules that have no names. A batch that is sent again is not queued again.
-- @include events/include/log.lua
-- @include queue/include/accept.lua
-- @include redis/include/repeats.lua

local earlier = earlier_reply(request.batch)
if earlier then return reply(earlier) end

local fields = accept(request, payloads)
if fields.is_full then return reply(fields) end
write_events()
return reply(remember_reply(request.batch, fields))
