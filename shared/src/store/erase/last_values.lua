-- Goes through a page of the last values, and returns each one's topic and the user who published it.
local PAGE = 1000

local topics = redis.call('ZRANGE', keys.topics, '(' .. request.after, '+', 'BYLEX', 'LIMIT', 0, PAGE)
local values = {}
for index, entry in ipairs(#topics > 0 and redis.call('HMGET', keys.last_value_owners, unpack(topics)) or {}) do
  values[index] = { topic = topics[index], owner = string.match(entry or '', ' (.*)$') or '' }
end
return reply({ values = values })
