-- Reads one of a user's records of a kind, or all of them.
local key = key_for.qstash(request.kind .. ':' .. request.owner)
local fields = request.name and { request.name, redis.call('HGET', key, request.name) } or redis.call('HGETALL', key)

local records = {}
for index = 1, #fields, 2 do
  if fields[index + 1] then records[#records + 1] = { name = fields[index], record = attach(fields[index + 1]) } end
end
return reply({ records = records })
