-- Reads a bounded number of the schedules that are due now, after the first `skipped`.
local MAX_SCHEDULES, MAX_BYTES = 100, 2 * 1024 * 1024

local found = redis.call('ZRANGE', keys.schedules, request.skipped, request.skipped + MAX_SCHEDULES - 1, 'WITHSCORES')
local due, bytes = {}, 0
for index = 1, #found, 2 do
  local id, tick_ms = found[index], found[index + 1] + 0
  if tick_ms > now_ms or bytes >= MAX_BYTES then break end
  local record = redis.call('GET', key_for.schedule(id)) or ''
  due[#due + 1], bytes = { id = id, tick_ms = tick_ms, record = attach(record) }, bytes + #record
end
return reply({ now_ms = now_ms, first_tick_ms = found[2] and found[2] + 0, due = due })
