-- Goes through a page of the event log, and takes the outcome out of each event whose job is marked as erased.
-- @include events/include/log.lua

local PAGE, MAX_BYTES = 500, 4 * 1024 * 1024

local start, stop = log_start(), request.stop or log_end()
local number, bytes, blank = math.max(request.first, start), 0, payloads[request.blank]
local page_end = math.min(number + PAGE, stop)
while number < page_end and bytes < MAX_BYTES do
  local entry = redis.call('LINDEX', keys.events, whole(number - start)) or ''
  local head, id = string.match(entry, '^(%d+ (%x[%x-]*) %d+ %d+ )')
  local is_erased = id and redis.call('GETRANGE', key_for.ended(id), 0, #request.marker) == request.marker
  if is_erased and entry ~= head .. blank then redis.call('LSET', keys.events, whole(number - start), head .. blank) end
  number, bytes = number + 1, bytes + #entry
end
return reply({ reached = number, stop = stop })
