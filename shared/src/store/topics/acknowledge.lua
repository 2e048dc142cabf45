-- Ends the leases of a poll channel's events. With `removes`, the events are deleted, even if their lease has run out.
-- Otherwise they become available to the next poll at once.
-- @include redis/include/pubsub.lua
-- @include topics/include/channels.lua
-- @include topics/include/polled.lua

local id, removes, ids = request.channel, request.removes, request.joined_ids
local is_ordered, front_ids, front_bytes = unpack(redis.call('HMGET', channel_key(id), 'is_ordered', 'front_ids', 'front_bytes'))
if not is_ordered then return reply() end

-- Ends each event's lease separately. Returns how many of the events were found, and their bytes.
local function end_each()
  record_polled(id)
  local leased, found, is_seen, bytes = leased_key(id), {}, {}, 0
  for first = 1, #ids, ID_WIDTH do
    local event = string.sub(ids, first, first + ID_WIDTH - 1)
    local size = not is_seen[event] and redis.call('HSTRLEN', leased, event) or 0
    if size > 0 then is_seen[event], found[#found + 1], bytes = true, event, bytes + size - NUMBER_WIDTH end
  end
  if not removes then
    for _, event in ipairs(found) do redis.call('ZADD', due_key(id), 'XX', 0, event) end
  elseif #found == redis.call('HLEN', leased) then
    redis.call('DEL', due_key(id), returned_key(id), leased)
  else
    call_with(found, 'ZREM', due_key(id))
    if redis.call('EXISTS', returned_key(id)) == 1 then call_with(found, 'ZREM', returned_key(id)) end
    call_with(found, 'HDEL', leased)
  end
  return #found, bytes
end

local count, bytes = #ids / ID_WIDTH, front_bytes
if removes and ids == front_ids then clear_front(id, count) else count, bytes = end_each() end
if count == 0 then return reply({ count = 0 }) end
if removes then
  count_in_channel(id, -count, -bytes, -bytes)
  write_channel_depths()
end
-- An ordered channel can go on once no lease is open.
if not removes or redis.call('EXISTS', due_key(id)) == 0 then wake_up('news', id) end
return reply({ count = count })
