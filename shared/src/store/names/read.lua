-- Reads which id has a name.
-- @include names/include/names.lua

local entry = names.entry_of(request.field)
return reply({ holder = entry and { id = entry.id, version = entry.version } or nil })
