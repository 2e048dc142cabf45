-- Returns the unsettled jobs of a consumer that is stopping. Neither an attempt nor a crash is counted.
-- @include queue/include/ends.lua
-- @include queue/include/revoke.lua

local jobs = 0
for _, token in ipairs(request.tokens) do jobs = jobs + revoke_lease(token) end
if jobs > 0 then write_ends() end
return reply({ jobs = jobs })
