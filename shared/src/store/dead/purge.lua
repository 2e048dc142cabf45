-- Deletes dead letters.
-- @include dead/include/remove_letter.lua
-- @include events/include/log.lua
-- @include names/include/names.lua

local ids = {}
for _, id in ipairs(request.ids) do
  if remove_letter(id) then ids[#ids + 1] = id end
end
local purged = #ids
free_records(ids, removed_bytes)
names.release(ids)
ledger.write()
return reply({ purged = purged })
