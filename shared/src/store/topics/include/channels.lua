-- Tracks how full channels are. A channel's depth counts all its events: waiting, leased, in flight or between retries.
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include usage/include/ledger.lua

local function catalog_version()
  local fields = redis.call('HMGET', keys.catalog, 'generation', 'version')
  return { generation = tonumber(fields[1]) or 0, changes = tonumber(fields[2]) or 0 }
end

local depth_changes = {}

-- A channel's jobs are in the ledger as jobs, so `event_bytes` has only the bytes of a poll channel's events in Redis.
local function count_in_channel(id, count, bytes, event_bytes)
  local change = depth_changes[id] or { count = 0, bytes = 0, event_bytes = 0 }
  change.count, change.bytes, change.event_bytes = change.count + count, change.bytes + bytes, change.event_bytes + event_bytes
  depth_changes[id] = change
end

-- Writes the gathered depth changes. If a channel that publishers are waiting for has shrunk, they get a wake-up. A
-- deleted channel is skipped, so that its key is not created again.
local function write_channel_depths()
  for id, change in pairs(depth_changes) do
    local key = channel_key(id)
    local lane = redis.call('HGET', key, 'lane')
    if lane then
      -- A job that is cancelled deep in its lane is measured by its record, which a migration may have resized. So an
      -- empty channel starts again from zero.
      local is_empty = redis.call('HINCRBY', key, 'depth', whole(change.count)) == 0
      redis.call(is_empty and 'HSET' or 'HINCRBY', key, 'bytes', is_empty and '0' or whole(change.bytes))
      if change.event_bytes ~= 0 then
        if is_empty then ledger.clear_lane(lane .. '/events') else ledger.add_to_lane('redis', lane .. '/events', change.event_bytes) end
      end
      if change.count < 0 and redis.call('HDEL', key, 'is_awaited') == 1 then wake_up('room', id) end
    end
  end
  ledger.write()
end

local function count_channel_job(lane, count, bytes)
  local id = channel_of(lane)
  if id then count_in_channel(id, count, bytes, 0) end
end

local function has_lost_channel(lane)
  local id = channel_of(lane)
  return id and redis.call('EXISTS', channel_key(id)) == 0
end
