-- Ends the job or schedule that loses its name to a newer one. Call `write_cancelled_jobs` afterwards.
-- @include names/include/names.lua
-- @include queue/include/cancel.lua
-- @include queue/include/locate.lua
-- @include queue/include/ticket.lua
-- @include schedules/include/schedules.lua

-- Returns false if the job had already ended. Its idempotency key stays taken, so that a late repeat of its request
-- cannot replace the newer job in turn.
local function replace_holder(field, entry, cancellation)
  names.remove(field, entry.id)
  if not entry.ticket then
    schedules.delete(entry.id, owner_of(field))
    return true
  end
  local effect = cancel_job(write_held(ticket_by_id(entry.ticket)), cancellation, locate_quickly)
  return effect == 'cancelled' or effect == 'marked'
end
