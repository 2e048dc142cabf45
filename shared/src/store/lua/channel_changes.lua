-- Reads the channels that have changed since a version of the catalog; from the start, if its generation is over.
-- Arguments: generation, version.
-- Returns: the generation, the version reached, whether more follow, and each channel's name and record (or nothing).
local MOST = 500

local fields = redis.call('HMGET', keys.catalog, 'generation', 'version')
local generation = fields[1] or '0'
local since = ARGV[1] == generation and ARGV[2] or '0'
local after = '(' .. since
local found = redis.call('ZRANGE', keys.channel_changes, after, '+inf', 'BYSCORE', 'LIMIT', 0, MOST, 'WITHSCORES')
local changes = {}
for index = 1, #found, 2 do
  changes[#changes + 1] = { found[index], redis.call('HGET', keys.channels, found[index]) }
end
local has_more = #changes == MOST
return { generation, has_more and found[#found] or fields[2] or '0', has_more and 1 or 0, changes }
