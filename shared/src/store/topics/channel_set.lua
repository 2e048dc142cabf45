-- Registers, changes or deletes a channel, unless it has changed since the caller read it.
-- @include overflow/include/references.lua
-- @include redis/include/pubsub.lua
-- @include topics/include/catalog.lua
-- @include usage/include/ledger.lua
-- @include usage/include/memory.lua

local name, id, new, lanes = request.name, request.id, request.new, request.lanes

local current = redis.call('HGET', keys.channels, name) or nil
if current == (new and payloads[new.record]) then return reply({ result = 'done' }) end
if current ~= (request.expected and payloads[request.expected]) then return reply({ result = 'changed' }) end
if not current then
  local used, limit = memory_use()
  if used > limit * CROWDED_SHARE then return reply({ result = 'full' }) end
end

if new then
  local is_ordered = new.is_ordered and 1 or 0
  redis.call('HSET', channel_key(id), 'lane', request.lane, 'capacity', whole(new.capacity), 'max_bytes', whole(new.max_bytes))
  redis.call('HSET', channel_key(id), 'drops', new.drops_oldest and 1 or 0, 'is_ordered', is_ordered)
  redis.call('HSET', keys.channels, name, payloads[new.record])
  for _, lane in ipairs(lanes) do
    redis.call('HSET', control_key(lane), 'limit', new.concurrency, 'is_ordered', is_ordered, 'held_until', 0, 'retry_after', 0)
  end
  if new.has_new_url then redis.call('HDEL', channel_key(id), 'failing_since_ms') end
  if new.is_webhook then
    redis.call('HSET', control_key(lanes[1]), 'is_webhook', 1)
    redis.call('HDEL', control_key(lanes[1]), 'failures', 'probe_at', 'probe_ms')
  end
  if lanes[1] then redis.call('HSET', control_key(lanes[1]), 'interval', whole(new.interval_us)) end
else
  -- Consumers cancel the jobs that are left in its lanes.
  for _, page in ipairs(redis.call('SMEMBERS', pages_key(id))) do overflow.discard(page) end
  redis.call('UNLINK', channel_key(id), pages_key(id), queue_key(id), leased_key(id), due_key(id), returned_key(id))
  redis.call('HDEL', keys.channels, name)
  redis.call('SREM', keys.disabled, id)
  ledger.clear_lane(request.lane .. '/events')
  ledger.write()
  for _, lane in ipairs(lanes) do
    redis.call('DEL', control_key(lane))
    redis.call('SREM', keys.administered, lane)
    redis.call('ZREM', keys.set_by_owners, lane)
  end
end

-- The new settings may fix whatever the lanes were waiting for, so they become ready at once.
for _, lane in ipairs(lanes) do
  if redis.call('EXISTS', lane_key(lane), held_back_key(lane)) > 0 then redis.call('ZADD', keys.ready, whole(now_us), lane) end
end
wake_up('work', '')
wake_up('room', id)
wake_up('news', id)

note_change(name, not new)
tidy_catalog()
return reply({ result = 'done' })
