-- Reads some of the names whose listener should have told the other partitions of them by now.
local GRACE_MS, PAGE = 1000, 500

local found = {}
for index, member in ipairs(redis.call('ZRANGE', keys.unconfirmed_names, '-inf', whole(now_ms - GRACE_MS), 'BYSCORE', 'LIMIT', 0, PAGE)) do
  local version, field = string.match(member, '^(%d+) (.*)$')
  found[index] = { field = field, version = version + 0 }
end
return reply({ names = found })
