-- Deletes a bounded number of the keys and idempotency keys whose lifetime is over. With none due it writes nothing.
-- @include names/include/names.lua
-- @include queue/include/idempotency_buckets.lua
-- @include queue/include/results.lua
-- @include usage/include/ledger.lua

local MAX_KEYS, MAX_BUCKETS = 500, 20

local due = redis.call('ZRANGE', keys.expiries, '-inf', whole(now_ms), 'BYSCORE', 'LIMIT', 0, MAX_KEYS)
local expired, result_ids = {}, {}
for index, name in ipairs(due) do
  local key, kind = prefix .. name, string.match(name, '^[^:]*')
  if kind == 'result' then
    results.release(key)
    result_ids[#result_ids + 1] = string.sub(name, -36)
  end
  local counts = kind == 'key_bytes' and redis.call('HGETALL', key) or {}
  for at = 1, #counts, 2 do ledger.add('redis', counts[at], 'idempotency_keys', -counts[at + 1]) end
  expired[index] = key
end
call_with(expired, 'DEL')
call_with(due, 'ZREM', keys.expiries)
names.release(result_ids)
ledger.write()

local buckets = redis.call('ZRANGE', keys.idempotency_sweeps, '-inf', whole(now_ms / 1000), 'BYSCORE', 'LIMIT', 0, MAX_BUCKETS)
for _, bucket in ipairs(buckets) do key_table.sweep(bucket) end
return reply({ has_more = #due == MAX_KEYS or #buckets == MAX_BUCKETS })
