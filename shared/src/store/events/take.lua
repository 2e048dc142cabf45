-- Reads a handler's next events, and gives the caller that handler's lease so that no other consumer reads them.
-- It writes nothing if there is nothing to read, or if another consumer has the lease.
-- @include events/include/log.lua
-- @include queue/include/preview.lua
-- @include redis/include/expiry.lua

local MAX_BYTES, STEP = 2 * 1024 * 1024, 32

local lease = key_for.handler_lease(request.handler)
local cursor = tonumber(redis.call('HGET', keys.cursors, request.handler))
local may_read = cursor and (expiry.get(lease) or request.token) == request.token

local entries, job_ids, previews, is_previewed, bytes = {}, {}, {}, {}, 0

local function add_preview(id)
  local record, size = preview(key_for.ended(id), request.preview_bytes)
  if record == '' then record, size = preview(job_key(id), request.preview_bytes) end
  is_previewed[id], job_ids[#job_ids + 1], previews[#previews + 1] = true, id, record
  bytes = bytes + size
end

local offset = may_read and cursor - log_start()
while may_read and #entries < request.max_events and bytes < MAX_BYTES do
  local first = offset + #entries
  local slice = redis.call('LRANGE', keys.events, first, first + math.min(STEP, request.max_events - #entries) - 1)
  if #slice == 0 then break end
  for _, entry in ipairs(slice) do
    if bytes >= MAX_BYTES then break end
    local id = string.match(entry, '^%d+ (%x[%x-]*) ')
    if id and not is_previewed[id] then add_preview(id) end
    entries[#entries + 1], bytes = entry, bytes + #entry
  end
end

if #entries > 0 then expiry.set(lease, request.token, request.lease_ms) end
return reply({
  is_registered = cursor ~= nil, first = cursor or 0, entries = attach_all(entries),
  job_ids = job_ids, previews = attach_all(previews),
})
