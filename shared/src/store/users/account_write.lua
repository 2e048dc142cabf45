-- Writes or deletes an account, unless it has changed since the caller read it.
-- @include redis/include/change_log.lua
-- @include usage/include/memory.lua

local MAX_ACCOUNTS = 1000000

local name, new = request.name, request.new and payloads[request.new]
local old = redis.call('HGET', keys.accounts, name) or nil
if old == new then return reply({ result = 'done' }) end
if old ~= (request.expected and payloads[request.expected]) then return reply({ result = 'changed' }) end
-- Only a new account needs room, since a permission or a token must be revocable however full Redis is.
if not old then
  if redis.call('HLEN', keys.accounts) >= MAX_ACCOUNTS then return reply({ result = 'too_many' }) end
  local used, limit = memory_use()
  if used > limit * INTAKE_SHARE then return reply({ result = 'full' }) end
end

if new then redis.call('HSET', keys.accounts, name, new) else redis.call('HDEL', keys.accounts, name) end
change_log.note(change_log.ACCOUNTS, name, not new)
change_log.tidy(change_log.ACCOUNTS, redis.call('EXISTS', keys.accounts) == 0)
return reply({ result = 'done' })
