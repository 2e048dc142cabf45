-- Ties the names that users give to jobs and schedules. A name's entry is a table with the `id` that has the name, and
-- its `version`. A job's entry also has its first held `ticket`, and a schedule's has its `timing`.
-- @include queue/include/lookups.lua
-- @include usage/include/ledger.lua

local names = {} -- luacheck: ignore 241

function names.entry_of(field)
  local packed = redis.call('HGET', keys.names, field)
  return packed and cmsgpack.unpack(packed)
end

function names.count_bytes(field, sign)
  local ENTRY_OVERHEAD_BYTES = 350
  ledger.add('redis', string.match(field, '^[^/]*'), 'names', sign * (2 * #field + ENTRY_OVERHEAD_BYTES))
end

function names.remove(field, id)
  redis.call('HDEL', keys.names_by_id, id)
  if redis.call('HDEL', keys.names, field) == 1 then names.count_bytes(field, -1) end
end

-- Frees the names of those ids of which nothing is left. A job keeps its name while it has a result or is a dead letter.
-- Call `ledger.write` afterwards.
function names.release(ids)
  for id, field in pairs(fields_among(keys.names_by_id, ids)) do
    if redis.call('EXISTS', job_key(id), result_key(id), key_for.schedule(id)) == 0 then names.remove(field, id) end
  end
end
