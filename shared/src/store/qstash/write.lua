-- Writes or deletes one of a user's records, unless it has changed since the caller read it.
-- @include usage/include/ledger.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local MAX_RECORDS, MAX_BYTES, RECORD_OVERHEAD_BYTES = 10000, 8 * 1024 * 1024, 100

local owner, name, new = request.owner, request.name, request.new and payloads[request.new]
local key = key_for.qstash(request.kind .. ':' .. owner)
local old = redis.call('HGET', key, name) or nil
if old == new then return reply({ result = 'done' }) end
if old ~= (request.expected and payloads[request.expected]) then return reply({ result = 'changed' }) end

local function bytes_of(record) return record and #name + #record + RECORD_OVERHEAD_BYTES or 0 end

local added = bytes_of(new) - bytes_of(old)
if added > 0 and request.may_be_refused then
  local held = ledger.of_user(owner).redis.qstash_settings or 0
  if held + added > MAX_BYTES or not old and redis.call('HLEN', key) >= MAX_RECORDS then return reply({ result = 'too_many' }) end
  local used, limit = memory_use()
  if used > limit * INTAKE_SHARE then return reply({ result = 'full' }) end
  shares.start(request.byte_limits, 0)
  local refusal = shares.refusal('user', owner, added)
  if refusal then return reply({ result = 'too_many', over_share = refusal }) end
end

if new then redis.call('HSET', key, name, new) else redis.call('HDEL', key, name) end
ledger.add('redis', owner, 'qstash_settings', added)
ledger.write()
return reply({ result = 'done' })
