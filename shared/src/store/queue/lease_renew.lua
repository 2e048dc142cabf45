-- Extends a consumer's leases. Then it takes back the jobs of leases that ran out, and counts a crash for each job.
-- @include queue/include/ends.lua
-- @include queue/include/revoke.lua

local MAX_RESCUED = 2000

local deadline = whole(now_ms + request.lease_ms)
for _, token in ipairs(request.tokens) do redis.call('ZADD', keys.leases, 'XX', deadline, token) end

local rescued = 0
local expired = redis.call('ZRANGE', keys.leases, '-inf', whole(request.revoke_before_ms), 'BYSCORE', 'LIMIT', 0, MAX_RESCUED)
for _, token in ipairs(expired) do
  if rescued >= MAX_RESCUED then break end
  rescued = rescued + revoke_lease(token, payloads[request.crash_event])
end
if rescued > 0 then write_ends() end
return reply({ time = now_ms, rescued = rescued })
