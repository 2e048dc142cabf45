-- Takes, extends or gives up a role that only one process may have. The role is kept in memory only, so that holding it
-- writes nothing to disk. After Redis restarts, the role goes to whichever process asks first.
-- @include redis/include/expiry.lua

local key = key_for.role(request.role)
if (expiry.get(key) or request.token) ~= request.token then return reply({ is_held = false }) end
redis.set_repl(redis.REPL_NONE)
if request.lease_ms == 0 then expiry.delete(key) else expiry.set(key, request.token, request.lease_ms) end
return reply({ is_held = true })
