-- Marks a new namespace with the format version.
-- Arguments: our version. Returns the version that the namespace has.
local version = redis.call('HGET', keys.format, 'version')
if version then return version end
redis.call('HSET', keys.format, 'version', ARGV[1])
return ARGV[1]
