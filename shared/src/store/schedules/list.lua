-- Reads one schedule, or a page of those of one owner or of all.
-- @include queue/include/preview.lua
-- @include schedules/include/runs.lua

local start = request.owner and request.owner .. ' ' or ''
local first, last = '[' .. start, '(' .. start .. '\255'
local found
if request.id then
  found = redis.call('EXISTS', key_for.schedule(request.id)) == 1 and { request.id } or {}
else
  found = redis.call('ZRANGE', keys.schedule_owners, first, last, 'BYLEX', 'LIMIT', whole(request.skipped), request.max_schedules + 1)
end

local schedules, bytes = {}, 0
while #schedules < math.min(request.max_schedules, #found) and bytes < request.max_bytes do
  local id = string.sub(found[#schedules + 1], -36)
  local record = preview(key_for.schedule(id), request.preview_bytes)
  local runs = schedule_runs.read(id)
  for _, run in ipairs(runs) do run.error = run.error or not run.outcome and redis.call('HGET', keys.last_errors, run.id) or nil end
  bytes = bytes + #record
  schedules[#schedules + 1] = {
    id = id,
    next_tick_ms = tonumber(redis.call('ZSCORE', keys.schedules, id)) or 0,
    is_paused = redis.call('HEXISTS', keys.paused_schedules, id) == 1,
    runs = runs,
    preview = attach(record),
  }
end
local count = redis.call('ZLEXCOUNT', keys.schedule_owners, first, last)
return reply({ schedules = schedules, has_more = #schedules < #found, count = count })
