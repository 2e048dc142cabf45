-- Notes the deployment's totals as those of the present minute, and adds a consumer's attempts to that minute. A minute in
-- which nothing changed has no entry.
local MAX_MINUTES, TRIMMED_AT_ONCE = 1500, 50

if request.minute.is_baseline and redis.call('EXISTS', keys.activity) == 1 then return reply() end
local minute = whole(math.floor(now_ms / 60000) - (request.minute.is_baseline and 1 or 0))
local new, stored = request.minute, redis.call('HGET', keys.activity, minute)
if stored then
  local old = cmsgpack.unpack(stored)
  -- Another consumer may have read the totals later than this one.
  for name, count in pairs(old.totals) do new.totals[name] = math.max(new.totals[name] or 0, count) end
  for _, name in ipairs({ 'count', 'failed', 'total_us' }) do new.attempts[name] = new.attempts[name] + old.attempts[name] end
  new.attempts.max_us = math.max(new.attempts.max_us, old.attempts.max_us)
end
redis.call('HSET', keys.activity, minute, cmsgpack.pack(new))

if redis.call('HLEN', keys.activity) > MAX_MINUTES then
  local minutes = redis.call('HKEYS', keys.activity)
  table.sort(minutes)
  redis.call('HDEL', keys.activity, unpack(minutes, 1, TRIMMED_AT_ONCE))
end
return reply()
