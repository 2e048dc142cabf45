-- The log of events that handlers read. An entry is `<ms> <job id or -> <attempt> <bytes> <change>`, and its number is
-- its position since the log began. An entry refers to its job's record, so the record is kept until the entry is
-- trimmed. `<bytes>` is the size of that record, or 0 if the size is not known.
-- @include overflow/include/references.lua
-- @include redis/include/pubsub.lua
-- @include usage/include/ledger.lua

local has_handlers = redis.call('EXISTS', keys.cursors) == 1
local new_events = {}

local function log_start() return tonumber(redis.call('HGET', keys.usage, 'events_trimmed')) or 0 end
local function log_end(known_start) return (known_start or log_start()) + redis.call('LLEN', keys.events) end

local function add_event(id, bytes, attempt, change)
  if not has_handlers then return end
  new_events[#new_events + 1] = whole(now_ms) .. ' ' .. id .. ' ' .. whole(attempt) .. ' ' .. whole(bytes) .. ' ' .. change
end

-- Appends the gathered events to the log. A wake-up is sent only if some handler had caught up, because a handler that
-- is behind keeps reading anyway.
local function write_events()
  if #new_events == 0 then return end
  local old_end = whole(log_end())
  call_with(new_events, 'RPUSH', keys.events)
  new_events = {}
  for _, cursor in ipairs(redis.call('HVALS', keys.cursors)) do
    if cursor == old_end then return wake_up('events', '') end
  end
end

local function delete_records(ids, key_of)
  local record_keys = {}
  for index = 1, #ids do record_keys[index] = key_of(ids[index]) end
  for _, key in ipairs(#ids > 0 and overflow.is_in_use() and record_keys or {}) do
    local reference = overflow.reference_at(key)
    if reference then overflow.discard(reference) end
  end
  call_with(record_keys, 'DEL')
end

-- Deletes the records of jobs that are gone. If there are handlers, events may still refer to the records, so they are
-- renamed now and deleted when the log is trimmed past its current end. Until then, `bytes_by_user` counts toward the
-- owners' shares, or a user who outruns a handler could fill Redis. Call this after `write_events`.
local function free_records(ids, bytes_by_user)
  if #ids == 0 then return end
  if not has_handlers then return delete_records(ids, job_key) end
  for _, id in ipairs(ids) do redis.pcall('RENAME', job_key(id), key_for.ended(id)) end
  local entry = whole(log_end()) .. ' ' .. table.concat(ids, ' ')
  for user, bytes in pairs(bytes_by_user) do
    entry = entry .. ' ' .. user .. '=' .. whole(bytes)
    ledger.add('redis', user, 'events', bytes)
  end
  redis.call('RPUSH', keys.spent, entry)
  ledger.write()
end

-- Returns each handler's cursor by name, and the name of the one that is furthest behind.
local function read_cursors()
  local fields, cursors, slowest = redis.call('HGETALL', keys.cursors), {}, nil
  for index = 1, #fields, 2 do
    local name, cursor = fields[index], tonumber(fields[index + 1])
    cursors[name] = cursor
    if not slowest or cursor < cursors[slowest] then slowest = name end
  end
  return cursors, slowest
end
