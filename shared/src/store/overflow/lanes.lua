-- Reads a page of lanes, and returns those whose backlog will wait long: it is large, or it is not moving.
-- @include queue/include/ticket.lua
-- @include usage/include/ledger.lua

local PAGE, LARGE_BACKLOG_BYTES, LONG_WAIT_S, MIN_MOVABLE_BYTES = 500, 256 * 1024, 3, 500

local function waits_long(lane, counts)
  local channel, bytes = channel_of(lane), counts.bytes
  -- A channel that drops its oldest events keeps within its share by dropping them, which frees nothing if they have moved.
  if channel and redis.call('HGET', channel_key(channel), 'drops') == '1' then return false end
  if bytes - counts.jobs * ledger.JOB_OVERHEAD_BYTES < MIN_MOVABLE_BYTES then return false end
  if bytes >= LARGE_BACKLOG_BYTES or channel and string.sub(lane, -7) == '/events' then return true end
  local first = redis.pcall('LINDEX', held_back_key(lane), 0) or redis.pcall('LINDEX', lane_key(lane), 0)
  return type(first) == 'string' and read_ticket(first).since + LONG_WAIT_S < now_ms / 1000
end

local cursor, fields = unpack(redis.call('HSCAN', keys.lane_counts, request.cursor, 'COUNT', PAGE))
local lanes = {}
for index = 1, #fields, 2 do
  local lane, counts = fields[index], lane_counts.decode(fields[index + 1])
  if waits_long(lane, counts) then lanes[#lanes + 1] = { lane = lane, bytes = counts.bytes } end
end
return reply({ cursor = cursor, lanes = lanes })
