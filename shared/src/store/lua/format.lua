-- Marks a new namespace with the format version.
-- Arguments: our version, and the id of this run of the server. Returns the version that the namespace has.
local version, run = unpack(redis.call('HMGET', keys.format, 'version', 'run'))
if version and (version ~= ARGV[1] or run == ARGV[2]) then return version end
redis.call('HSET', keys.format, 'version', ARGV[1], 'run', ARGV[2])
-- A promoted replica or a backup may lack changes to the catalog that a process has read.
if redis.call('EXISTS', keys.catalog) == 1 then redis.call('HSET', keys.catalog, 'generation', whole(now_us)) end
return ARGV[1]
