-- A value whose bytes have moved to MongoDB is replaced by a reference: byte 255, then `<document> <bytes>`. A job's
-- reference goes on with its idempotency key, if it has one, and that of a page of events with how many they are. No
-- record or event starts with byte 255. `reference.rs` reads the same text.
-- @include usage/include/usage.lua

local overflow = {} -- luacheck: ignore 241

define_on_first_use(overflow, function()
  local is_in_use

  -- Whether any reference exists. If none does, scripts need not look for one.
  function overflow.is_in_use()
    if is_in_use == nil then is_in_use = usage_of('overflow') > 0 end
    return is_in_use
  end

  -- Returns the size of the value that a reference stands for, or false if this is no reference.
  function overflow.bytes_of(value) return string.byte(value) == 255 and tonumber(string.match(value, '^%S+ (%d+)')) end

  function overflow.reference_at(key)
    local MAX_REFERENCE_BYTES = 80
    local start = overflow.is_in_use() and redis.pcall('GETRANGE', key, 0, MAX_REFERENCE_BYTES)
    return type(start) == 'string' and string.byte(start) == 255 and start
  end

  -- Returns how many bytes of the record at this key have moved: all of them, or 0.
  function overflow.moved_bytes_at(key) return overflow.bytes_of(overflow.reference_at(key) or '') or 0 end

  -- Returns how many events a page holds, and their bytes. In its document, one byte separates each from the next.
  function overflow.events_in(reference)
    local count = string.match(reference, '%d+$') + 0
    return count, overflow.bytes_of(reference) - count + 1
  end

  -- Has the document deleted. Call this whenever a reference is removed.
  function overflow.discard(reference)
    redis.call('ZADD', keys.unreferenced, 0, string.match(reference, '^.(%S+ %d+)'))
    count_usage('overflow', -1, -overflow.bytes_of(reference))
  end
end)
