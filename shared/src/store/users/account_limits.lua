-- Copies an account's limits to a partition, where `claim.lua` looks them up.
for _, limit in ipairs({ 'max_in_flight', 'max_bytes' }) do
  local key, value = keys[limit], request[limit]
  if value then redis.call('HSET', key, request.name, whole(value)) else redis.call('HDEL', key, request.name) end
end
return reply({})
