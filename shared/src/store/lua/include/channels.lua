-- How full channels are. A channel's depth counts all that it holds: waiting, leased, in flight or between retries.

local function catalog_version()
  local fields = redis.call('HMGET', keys.catalog, 'generation', 'version')
  return (fields[1] or '0') .. ' ' .. (fields[2] or '0')
end

local depth_changes = {}

local function count_in_channel(id, count, bytes)
  local change = depth_changes[id] or { count = 0, bytes = 0 }
  change.count, change.bytes = change.count + count, change.bytes + bytes
  depth_changes[id] = change
end

-- Tells publishers that found a channel full when it has shrunk. A deleted channel stays deleted.
local function write_depths()
  for id, change in pairs(depth_changes) do
    local key = channel_key(id)
    if redis.call('EXISTS', key) == 1 then
      redis.call('HINCRBY', key, 'depth', whole(change.count))
      redis.call('HINCRBY', key, 'bytes', whole(change.bytes))
      if change.count < 0 and redis.call('HDEL', key, 'is_awaited') == 1 then hint('room', id) end
    end
  end
end

local function count_channel_job(lane, count, bytes)
  local id = channel_of(lane)
  if id then count_in_channel(id, count, bytes) end
end

-- A leased event is stored behind its number, which restores the order of those that come back.
local NUMBER_WIDTH = 15
local function event_id(event) return string.sub(event, 8, 43) end

-- Moves events whose lease has run out to those that go out next. Returns whether that was all of them.
local function return_expired(id)
  local MOST = 2000
  local expired = redis.call('ZRANGE', due_key(id), '-inf', whole(now_us), 'BYSCORE', 'LIMIT', 0, MOST)
  for _, event in ipairs(expired) do
    local number = string.sub(redis.call('HGET', leased_key(id), event) or '0', 1, NUMBER_WIDTH)
    redis.call('ZADD', returned_key(id), number, event)
  end
  call_with(expired, 'ZREM', due_key(id))
  return #expired < MOST
end
