-- Cancels some jobs, and frees the idempotency keys of those that were waiting.
-- @include queue/include/cancel.lua
-- @include queue/include/cancelling.lua
-- @include queue/include/idempotency.lua
-- @include queue/include/locate.lua
-- @include redis/include/repeats.lua

local earlier = earlier_reply(request.batch)
if earlier then return reply(earlier) end

local cancellation = cancelling.read(request.cancellation, payloads)
local fields = { cancelled = 0, marked = 0, already_marked = 0, freed_keys = {} }
for _, wanted in ipairs(request.jobs) do
  local effect = cancel_job(wanted.ticket, cancellation, wanted.listed and locate_quickly or locate, wanted.listed)
  if effect then fields[effect] = fields[effect] + 1 end
  local fingerprint = effect == 'cancelled' and free_key(wanted.idempotency_key, string.sub(wanted.ticket, 1, 36))
  if fingerprint then table.insert(fields.freed_keys, { key = wanted.idempotency_key, fingerprint = fingerprint }) end
end
write_cancelled_jobs()
return reply(remember_reply(request.batch, fields))
