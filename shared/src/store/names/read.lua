-- Reads which id has a name.
-- @include names/include/names.lua

local entry = names.entry_of(request.field)
if not entry then return reply() end
local is_paused = redis.call('HEXISTS', keys.paused_schedules, entry.id) == 1
return reply({ holder = { id = entry.id, version = entry.version, is_paused = is_paused } })
