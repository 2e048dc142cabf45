-- Counts each channel's dead letters, for listings.
-- @include queue/include/ticket.lua

-- Adds `change` to the count of the lane's channel, if the lane has one that still exists.
local function count_channel_letters(lane, change)
  local id = channel_of(lane)
  if id and redis.call('EXISTS', channel_key(id)) == 1 then redis.call('HINCRBY', channel_key(id), 'dead_letters', change) end
end
