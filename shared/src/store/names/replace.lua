-- Ends what has any of these names in an older version. For each name, the reply says what this partition had.
-- @include names/include/names.lua
-- @include names/include/replace.lua
-- @include queue/include/cancel.lua
-- @include queue/include/cancelling.lua
-- @include usage/include/ledger.lua

local cancellation = cancelling.read(request.cancellation, payloads)
local found = {}
for index, name in ipairs(request.names) do
  local entry = names.entry_of(name.field)
  found[index] = { was_replaced = false, newer_version = entry and entry.version > name.version and entry.version or nil }
  if entry and entry.version < name.version then found[index].was_replaced = replace_holder(name.field, entry, cancellation) end
end
for _, name in ipairs(request.confirmed) do redis.call('ZREM', keys.unconfirmed_names, whole(name.version) .. ' ' .. name.field) end
write_cancelled_jobs()
ledger.write()
return reply({ found = found })
