-- Only a primary that owns the slot answers at all.
-- Returns nothing if the partition has lost its mark, or else how many replicas have just been heard from.
if redis.call('EXISTS', keys.format) == 0 then return false end
return select(2, string.gsub(redis.call('INFO', 'replication'), 'state=online,offset=%d+,lag=[01]%s', ''))
