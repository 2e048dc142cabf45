-- Records that conditions have begun or ended, and in the same step queues the alert about each. So a change has one
-- alert, however often it is reported.
local MAX_WAITING = 10000
-- An alert about the whole deployment goes before those about single lanes, of which there may be thousands.
local HEAD_START_US = 24 * 3600 * 1000000

local outboxes = { keys.alerts_to_publish, request.has_url and keys.alerts_to_post or nil }
for index, change in ipairs(request.transitions) do
  if redis.call(change.has_begun and 'SADD' or 'SREM', keys.alerting, change.condition) == 1 and change.alert then
    local place = whole(now_us + index - (change.is_urgent and HEAD_START_US or 0))
    for _, outbox in ipairs(outboxes) do redis.call('ZADD', outbox, place, change.alert) end
  end
end
for _, outbox in ipairs(outboxes) do redis.call('ZREMRANGEBYRANK', outbox, MAX_WAITING, -1) end
return reply()
