-- Deletes a schedule, and frees its idempotency key.
-- @include names/include/names.lua
-- @include queue/include/idempotency.lua
-- @include schedules/include/schedules.lua
-- @include usage/include/ledger.lua

local id = request.id

-- Finds the owner of a schedule whose record is corrupt. Entries are sorted by owner, so we try each owner in turn.
local function find_owner()
  local entry = redis.call('ZRANGE', keys.schedule_owners, 0, 0)[1]
  while entry do
    local owner = string.match(entry, '^%S*')
    if redis.call('ZSCORE', keys.schedule_owners, owner .. ' ' .. id) then return owner end
    entry = redis.call('ZRANGE', keys.schedule_owners, '(' .. owner .. ' \255', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  end
  return ''
end

schedules.delete(id, request.owner or find_owner())
names.release({ id })
ledger.write()
return reply({ freed_fingerprint = free_key(request.idempotency_key, id) })
