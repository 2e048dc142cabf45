-- Makes room in a channel that drops its oldest events. Events that are leased or in flight stay, as does the newest.
-- @include events/include/log.lua
-- @include overflow/include/references.lua
-- @include queue/include/ends.lua
-- @include queue/include/ticket.lua
-- @include topics/include/channels.lua
-- @include topics/include/polled.lua
-- @include usage/include/ledger.lua

-- An empty channel takes one event of any size.
local function is_over_limits(channel, depth, bytes) return depth > channel.capacity or depth > 1 and bytes > channel.max_bytes end

local function count_dropped(id, count)
  redis.call('HINCRBY', channel_key(id), 'dropped', count)
  redis.call('HINCRBY', keys.totals, 'dropped', count)
end

local function drop_event(channel)
  local returned = redis.call('ZPOPMIN', returned_key(channel.id))[1]
  if returned then
    local bytes = redis.call('HSTRLEN', leased_key(channel.id), returned) - NUMBER_WIDTH
    redis.call('HDEL', leased_key(channel.id), returned)
    return bytes
  end
  return redis.call('LLEN', queue_key(channel.id)) > 1 and #redis.call('LPOP', queue_key(channel.id))
end

-- The events of a channel that drops events do not move to MongoDB, but some may have moved before it was set to drop.
-- A page of them is dropped whole. Returns how many events it held, or nil if no page was dropped.
local function drop_page(channel)
  local queue = queue_key(channel.id)
  local may_be_oldest = overflow.is_in_use() and redis.call('EXISTS', returned_key(channel.id)) == 0 and redis.call('LLEN', queue) > 1
  if not (may_be_oldest and overflow.bytes_of(redis.call('LINDEX', queue, 0))) then return nil end
  local page = redis.call('LPOP', queue)
  local count, bytes = overflow.events_in(page)
  redis.call('SREM', pages_key(channel.id), page)
  overflow.discard(page)
  ledger.add_to_lane('overflow', channel.own_lane .. '/events', -bytes)
  count_in_channel(channel.id, -count, -bytes, 0)
  channel.depth, channel.bytes = channel.depth - count, channel.bytes - bytes
  return count
end

-- Cancels the oldest waiting job of a channel, and returns its bytes. `end_job` subtracts it from the channel's depth.
local function drop_job(channel, cancelled_event)
  while redis.call('LLEN', lane_key(channel.lane)) > 1 do
    local job = read_ticket(redis.call('LPOP', lane_key(channel.lane)) .. ' ' .. channel.lane)
    if redis.call('SREM', keys.cancelled, job.id) == 0 then
      if has_history(job.kind) then add_event(job.id, job.bytes, job.attempts, cancelled_event) end
      end_job(job, 'cancelled')
      return job.bytes
    end
  end
end

local function drop_oldest(channel, cancelled_event)
  -- A channel that was made much smaller shrinks over several calls.
  local MAX_DROPPED = 5000
  local dropped = 0
  if not channel.lane and is_over_limits(channel, channel.depth, channel.bytes) then
    record_polled(channel.id)
    -- The oldest event may be one whose lease has run out, so those are all returned first. If there are too many to
    -- return now, dropping is left to the next publish.
    local MAX_RETURNS = 10
    local returns = 1
    while not return_expired(channel.id) do
      if returns == MAX_RETURNS then return end
      returns = returns + 1
    end
  end
  while dropped < MAX_DROPPED and is_over_limits(channel, channel.depth, channel.bytes) do
    local count = not channel.lane and drop_page(channel)
    if not count then
      local bytes
      if channel.lane then bytes = drop_job(channel, cancelled_event) else bytes = drop_event(channel) end
      if not bytes then break end
      channel.depth, channel.bytes, count = channel.depth - 1, channel.bytes - bytes, 1
      if not channel.lane then count_in_channel(channel.id, -1, -bytes, -bytes) end
    end
    dropped = dropped + count
  end
  if dropped > 0 then count_dropped(channel.id, dropped) end
end
