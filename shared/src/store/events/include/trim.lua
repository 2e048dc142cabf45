-- Trims the event log.
-- @include events/include/log.lua

-- Removes the events that every handler has read, and the records that only those events referred to. Returns whether
-- more is left to remove.
local function trim_events()
  local MAX_EVENTS, MAX_RECORDS = 100000, 5000
  local cursors, slowest = read_cursors()
  local start, wanted = log_start(), slowest and cursors[slowest] or log_end()
  local new_start = math.min(wanted, start + MAX_EVENTS)
  if new_start > start then
    redis.call('LTRIM', keys.events, new_start - start, -1)
    redis.call('HSET', keys.usage, 'events_trimmed', whole(new_start), 'trimmed_at_ms', whole(now_ms))
  end

  local ids, entries = {}, 0
  while #ids < MAX_RECORDS do
    local entry = redis.call('LINDEX', keys.spent, entries)
    if not entry then break end
    local words = string.gmatch(entry, '[^ ]+')
    if (tonumber(words() or '') or 0) > new_start then break end
    for word in words do
      local equals = string.find(word, '=', 1, true)
      if equals then
        ledger.add('redis', string.sub(word, 1, equals - 1), 'events', -string.sub(word, equals + 1))
      else
        ids[#ids + 1] = word
      end
    end
    entries = entries + 1
  end
  delete_records(ids, key_for.ended)
  if entries > 0 then redis.call('LTRIM', keys.spent, entries, -1) end
  ledger.write()
  return new_start < wanted or #ids >= MAX_RECORDS
end
