-- Deletes the alerts about an owner's lanes and channels that still wait, and forgets which of their lanes were failing,
-- since the alert of a recovery would name the lane again.
local mention, lane_condition = '"owner":"' .. request.owner .. '"', 'lane ' .. request.owner .. '/'

for _, outbox in ipairs({ keys.alerts_to_publish, keys.alerts_to_post }) do
  for _, alert in ipairs(redis.call('ZRANGE', outbox, 0, -1)) do
    if string.find(alert, mention, 1, true) then redis.call('ZREM', outbox, alert) end
  end
end
for _, condition in ipairs(redis.call('SMEMBERS', keys.alerting)) do
  if string.sub(condition, 1, #lane_condition) == lane_condition then redis.call('SREM', keys.alerting, condition) end
end
return reply()
