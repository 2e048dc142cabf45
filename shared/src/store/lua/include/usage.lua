-- How full Redis is, and with what.

-- Intake stops first, which leaves room for accepted work to settle.
local INTAKE_SHARE, CROWDED_SHARE = 0.75, 0.9

local function memory_use()
  local info = redis.call('INFO', 'memory')
  local function field(name)
    local _, stop = string.find(info, '\n' .. name .. ':', 1, true)
    return stop and tonumber(string.match(info, '^%d+', stop + 1)) or 0
  end
  local limit = field('maxmemory')
  if limit == 0 then limit = field('total_system_memory') end
  if limit == 0 then limit = 2 ^ 50 end
  return field('used_memory') - field('mem_not_counted_for_evict'), limit
end

-- The fields go when the count reaches zero, so that an empty system keeps nothing.
local function count_usage(name, count, bytes)
  if count == 0 then return end
  if redis.call('HINCRBY', keys.usage, name, whole(count)) > 0 then
    redis.call('HINCRBY', keys.usage, name .. '_bytes', whole(bytes))
  else
    redis.call('HDEL', keys.usage, name, name .. '_bytes')
  end
end

local function usage_of(field) return tonumber(redis.call('HGET', keys.usage, field)) or 0 end
