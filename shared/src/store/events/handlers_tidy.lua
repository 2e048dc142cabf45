-- Skips the oldest events of handlers that are past their `max_backlog`, trims the log, and returns each handler's
-- status.
-- @include events/include/log.lua
-- @include events/include/trim.lua
-- @include redis/include/pubsub.lua

local start, stop = log_start(), log_end()
local handlers = {}
for name, cursor in pairs((read_cursors())) do
  local max_backlog, dropped_before = unpack(redis.call('HMGET', key_for.handler(name), 'max_backlog', 'dropped'))
  local dropped = math.max(stop - cursor - (tonumber(max_backlog) or math.huge), 0)
  if dropped > 0 then
    redis.call('HSET', keys.cursors, name, whole(cursor + dropped))
    redis.call('HINCRBY', key_for.handler(name), 'dropped', whole(dropped))
  end
  local oldest = redis.call('LINDEX', keys.events, whole(cursor + dropped - start)) or ''
  handlers[#handlers + 1] = {
    name = name,
    backlog = stop - cursor - dropped,
    lag_ms = math.max(now_ms - (string.match(oldest, '^%d+') or now_ms), 0),
    dropped_now = dropped,
    dropped_in_all = (dropped_before or 0) + dropped,
    consumers = count_subscribers(key_for.handler(name)),
  }
end
return reply({ has_more = trim_events(), handlers = handlers })
