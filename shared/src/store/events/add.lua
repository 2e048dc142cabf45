-- Logs an event that belongs to no job.
-- @include events/include/log.lua

add_event('-', 0, 0, payloads[request.event])
write_events()
return reply()
