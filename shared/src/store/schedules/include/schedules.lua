-- Stores, pauses and deletes schedules.
-- @include schedules/include/runs.lua
-- @include usage/include/ledger.lua

local schedules = {} -- luacheck: ignore 241

function schedules.count_of(owner) return redis.call('ZLEXCOUNT', keys.schedule_owners, '[' .. owner .. ' ', '(' .. owner .. ' \255') end

local function stored_bytes_of_schedule(id)
  local bytes = redis.call('STRLEN', key_for.schedule(id))
  return bytes > 0 and bytes + ledger.JOB_OVERHEAD_BYTES or 0
end

-- Makes a schedule, or replaces its record. Without `next_tick_ms`, it keeps the tick that it has.
function schedules.store(id, owner, record, next_tick_ms)
  ledger.add('redis', owner, 'schedules', #record + ledger.JOB_OVERHEAD_BYTES - stored_bytes_of_schedule(id))
  redis.call('SET', key_for.schedule(id), record)
  redis.call('ZADD', keys.schedule_owners, 0, owner .. ' ' .. id)
  if not next_tick_ms then return end
  if redis.call('HEXISTS', keys.paused_schedules, id) == 1 then
    redis.call('HSET', keys.paused_schedules, id, whole(next_tick_ms))
  else
    redis.call('ZADD', keys.schedules, whole(next_tick_ms), id)
  end
end

function schedules.pause(id)
  local next_tick_ms = redis.call('ZSCORE', keys.schedules, id)
  if next_tick_ms and redis.call('HSETNX', keys.paused_schedules, id, next_tick_ms) == 1 then
    -- This score is `NEVER` in `mod.rs`.
    redis.call('ZADD', keys.schedules, whole(2 ^ 52), id)
  end
end

-- Jobs that the schedule has already queued go on. Call `ledger.write` afterwards.
function schedules.delete(id, owner)
  ledger.add('redis', owner, 'schedules', -stored_bytes_of_schedule(id))
  for _, run in ipairs(schedule_runs.read(id)) do redis.call('HDEL', keys.schedule_runs, run.id) end
  redis.call('ZREM', keys.schedule_owners, owner .. ' ' .. id)
  redis.call('ZREM', keys.schedules, id)
  redis.call('HDEL', keys.last_ticks, id)
  redis.call('HDEL', keys.paused_schedules, id)
  redis.call('DEL', key_for.schedule(id))
end
