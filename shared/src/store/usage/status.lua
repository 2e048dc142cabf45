-- Reads the partition's counts.
-- @include queue/include/ticket.lua
-- @include redis/include/pubsub.lua
-- @include usage/include/lane_counts.lua
-- @include usage/include/memory.lua
-- @include usage/include/usage.lua

local MAX_LANES = 1000

-- Poll channels are among the lanes' counts, with no jobs, so we draw more than we need.
local lanes, drawn = {}, redis.call('HRANDFIELD', keys.lane_counts, 4 * MAX_LANES, 'WITHVALUES')
for index = 1, #drawn, 2 do
  if #lanes < MAX_LANES and lane_counts.decode(drawn[index + 1]).jobs > 0 then lanes[#lanes + 1] = drawn[index] end
end

local oldest_age_s, now = 0, math.floor(now_ms / 1000)
for _, lane in ipairs(lanes) do
  local first = redis.call('LINDEX', held_back_key(lane), 0) or redis.call('LINDEX', lane_key(lane), 0)
  local job = first and read_ticket(first)
  if job and not job.damaged then oldest_age_s = math.max(oldest_age_s, now - job.since) end
end

local function total(name) return tonumber(redis.call('HGET', keys.totals, name)) or 0 end

local used, limit = memory_use()
return reply({
  delivered = total('delivered'),
  rejected = total('rejected'),
  failed = total('failed'),
  cancelled = total('cancelled'),
  channel_events_dropped = total('dropped'),
  audit_repairs = total('repairs'),
  backlog = usage_of('jobs'),
  dead_letters = usage_of('dead'),
  dead_letters_dropped = usage_of('dead_dropped'),
  oldest_age_s = oldest_age_s,
  failing_lanes = redis.call('HLEN', keys.failing),
  suspended_lanes = redis.call('SCARD', keys.suspended),
  consumers = count_subscribers(prefix .. 'work'),
  used_bytes = used,
  limit_bytes = limit,
})
