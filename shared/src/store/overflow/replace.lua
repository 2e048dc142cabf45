-- The last step of a move, once MongoDB has the documents: replaces each value with its reference. If the value has
-- changed or gone since it was chosen, or the document is due to be deleted, the value stays and the document goes.
-- @include overflow/include/references.lua
-- @include queue/include/ticket.lua
-- @include redis/include/expiry.lua
-- @include usage/include/ledger.lua
-- @include usage/include/usage.lua

local function move_count(owner, kind, bytes)
  ledger.add('redis', owner, kind, -bytes)
  ledger.add('overflow', owner, kind, bytes)
end

local function move_lane_count(lane, bytes)
  ledger.add_to_lane('redis', lane, -bytes)
  ledger.add_to_lane('overflow', lane, bytes)
end

-- Each of these returns whether it has replaced the value.
local replace = {}

-- A record never changes while its job is unfinished or dead, so its size shows that it is still there.
function replace.job(value, reference, bytes)
  if redis.call('STRLEN', job_key(value.id)) ~= bytes then return false end
  redis.call('SET', job_key(value.id), value.idempotency_key and reference .. ' ' .. value.idempotency_key or reference)
  local is_dead = redis.call('EXISTS', letter_key(value.id)) == 1
  redis.call('HINCRBY', keys.usage, is_dead and 'dead_bytes' or 'jobs_bytes', whole(-bytes))
  if is_dead then
    redis.call('HINCRBY', letter_key(value.id), 'bytes', whole(-bytes))
    redis.call('HSET', letter_key(value.id), 'moved', whole(bytes))
    move_count(owner_of(value.lane), 'dead_letters', bytes)
  else
    move_lane_count(value.lane, bytes)
  end
  return true
end

-- A replay gives a result a new outcome, and with it a new deadline.
function replace.result(value, reference, bytes)
  local key = result_key(value.id)
  if redis.call('ZSCORE', keys.expiries, expiry.name_of(key)) ~= value.deadline or redis.call('HDEL', key, 'outcome') == 0 then
    return false
  end
  redis.call('HSET', key, 'reference', reference)
  redis.call('HINCRBY', key, 'bytes', whole(-bytes))
  move_count(redis.call('HGET', key, 'owner'), 'results', bytes)
  return true
end

-- Events leave a queue only at its front, so a page is whole if its first and last events are still that far apart.
function replace.page(value, reference)
  local queue, count, page = queue_key(value.id), value.count, reference .. ' ' .. value.count
  local first = redis.call('LPOS', queue, payloads[value.first_event], 'MAXLEN', value.index + 1)
  local handed_out = tonumber(redis.call('HGET', channel_key(value.id), 'front')) or 0
  if not first or first < handed_out or redis.call('LINDEX', queue, first + count - 1) ~= payloads[value.last_event] then return false end
  redis.call('LSET', queue, first, page)
  -- Overwriting the other events with the same value lets a single LREM remove them all.
  for index = first + 1, first + count - 1 do redis.call('LSET', queue, index, '') end
  if count > 1 then redis.call('LREM', queue, count - 1, '') end
  redis.call('SADD', pages_key(value.id), page)
  move_lane_count(value.lane, select(2, overflow.events_in(page)))
  return true
end

-- Whether an earlier run of this same call has put the reference in place. Its document must then stay.
local function is_in_place(value, reference)
  if value.kind == 'result' then return redis.call('HGET', result_key(value.id), 'reference') == reference end
  if value.kind == 'page' then return redis.call('SISMEMBER', pages_key(value.id), reference .. ' ' .. value.count) == 1 end
  local stored = overflow.reference_at(job_key(value.id)) or overflow.reference_at(key_for.ended(value.id))
  return stored and string.sub(stored, 1, #reference) == reference
end

local moved, moved_bytes, referenced = 0, 0, {}

local function finish_move(value)
  local reference = '\255' .. value.document
  local bytes, delete_at_ms = overflow.bytes_of(reference), tonumber(redis.call('ZSCORE', keys.unreferenced, value.document))
  if delete_at_ms and delete_at_ms > now_ms and replace[value.kind](value, reference, bytes) then
    moved, moved_bytes, referenced[#referenced + 1] = moved + 1, moved_bytes + bytes, value.document
  elseif not is_in_place(value, reference) then
    redis.call('ZADD', keys.unreferenced, 0, value.document)
  end
end

for _, value in ipairs(request.values) do
  -- After an error the reference may be in place, so the document is kept.
  if not pcall(finish_move, value) then referenced[#referenced + 1] = value.document end
end
call_with(referenced, 'ZREM', keys.unreferenced)
count_usage('overflow', moved, moved_bytes)
ledger.write()
return reply({ moved_bytes = moved_bytes })
