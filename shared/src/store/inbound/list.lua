-- Reads a page of inbound addresses, in the order of their owners and names.
local owner, after = request.owner, request.after
local is_within_owner = not owner or string.sub(after, 1, #owner + 1) == owner .. ' '
local from, to = '(' .. (is_within_owner and after or owner .. ' '), owner and '(' .. owner .. '!' or '+'

local addresses = {}
for index, entry in ipairs(redis.call('ZRANGE', keys.inbound_owners, from, to, 'BYLEX', 'LIMIT', 0, request.count)) do
  local name = string.match(entry, ' (.*)$')
  addresses[index] = { name = name, record = attach(redis.call('HGET', keys.inbound, name)) }
end
return reply({ addresses = addresses })
