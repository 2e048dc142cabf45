-- Returns whether Redis is below its memory limit.
local used, limit = memory_use()
return used < limit and 1 or 0
