-- Returns: jobs delivered, failed and cancelled so far; unfinished ones; seconds that the oldest which is first in a lane
--   has waited; dead letters, and those that the byte budget dropped; events that channels dropped; consumers; lanes
--   that are failing; the server's memory in use, and its limit.
local MOST_LANES = 1000

local oldest, now = 0, math.floor(now_ms / 1000)
for _, lane in ipairs(redis.call('HRANDFIELD', keys.depths, MOST_LANES)) do
  local first = redis.call('LINDEX', held_back_key(lane), 0) or redis.call('LINDEX', lane_key(lane), 0)
  local job = first and read_ticket(first)
  if job and not job.damaged then oldest = math.max(oldest, now - job.since) end
end

local totals = redis.call('HMGET', keys.totals, 'delivered', 'failed', 'cancelled', 'dropped')
return {
  totals[1] or 0, totals[2] or 0, totals[3] or 0, usage_of('jobs'), oldest, usage_of('dead'), usage_of('dead_dropped'),
  totals[4] or 0, redis.call('PUBSUB', 'NUMSUB', prefix .. 'work')[2], redis.call('HLEN', keys.failing), memory_use(),
}
