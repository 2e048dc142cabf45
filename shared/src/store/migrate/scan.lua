-- Goes through one page of the partition's keys, its channels, its lanes' counts or its timers. It makes the changes
-- that need no decoding, and lists the records and lanes that further steps must convert.
-- @include migrate/include/migration.lua
-- @include redis/include/expiry.lua
-- @include topics/include/catalog.lua
-- @include usage/include/lane_counts.lua

local PAGE = 500
-- These keys served only the 0.1.0 processes that were running.
local IS_OBSOLETE = { sender = true, turn = true, role = true, reply = true }
local IS_JOB = { job = true, ended = true, schedule = true }

local records, lanes = {}, {}

local function add_field(key, field, kind)
  local bytes = redis.pcall('HSTRLEN', key, field)
  if type(bytes) == 'number' and bytes > 0 then records[#records + 1] = { key = key, field = field, kind = kind, bytes = bytes } end
end

local function replace_ttl(key)
  local ttl_ms = redis.call('PTTL', key)
  if ttl_ms < 0 then return end
  expiry.set_lifetime(key, ttl_ms)
  redis.call('PERSIST', key)
end

local function visit_key(key)
  local kind, name = string.match(key, '^([%a_]+):(.*)$', #prefix + 1)
  if IS_JOB[kind] then
    if redis.pcall('GETRANGE', key, 0, 0) == '\1' then
      records[#records + 1] = { key = key, kind = 'job', bytes = redis.call('STRLEN', key) }
    end
  elseif kind == 'result' then
    replace_ttl(key)
    add_field(key, 'about', 'result_labels')
    add_field(key, 'outcome', 'outcome')
    add_field(key, 'callback', 'outcome')
  elseif kind == 'letter' then
    add_field(key, 'outcome', 'outcome')
  elseif kind == 'once' and redis.call('EXISTS', key) == 1 then
    redis.call('RENAME', key, key_for.idempotency(name))
    replace_ttl(key_for.idempotency(name))
  elseif kind == 'lane' or kind == 'held_back' then
    lanes[#lanes + 1] = key
  elseif kind == 'lease' then
    note_attempts(redis.call('HVALS', key))
  elseif IS_OBSOLETE[kind] then
    redis.call('DEL', key)
  end
end

local function visit_channel(name)
  add_field(keys.channels, name, 'channel')
  -- A 0.1.0 listener may have registered it just as it was locked out, and then failed to list it in the catalog.
  if not redis.call('ZSCORE', keys.catalog_changes, name) then note_change(name, false) end
end

-- Moves a page of one of the hashes in which format 1 counted each lane's jobs. Returns the cursor.
local function move_counts(hash, field)
  local cursor, found = unpack(redis.call('HSCAN', prefix .. hash, request.cursor, 'COUNT', PAGE))
  local moved = {}
  for index = 1, #found, 2 do
    lane_counts.change(found[index])[field], moved[#moved + 1] = found[index + 1] + 0, found[index]
  end
  lane_counts.write()
  call_with(moved, 'HDEL', prefix .. hash)
  return cursor
end

if not is_migrating() then return reply({ cursor = '0', records = records, lanes = lanes }) end

local cursor, found
if request.scanned == 'keys' then
  cursor, found = unpack(redis.call('SCAN', request.cursor, 'MATCH', prefix .. '*', 'COUNT', PAGE))
  for _, key in ipairs(found) do visit_key(key) end
elseif request.scanned == 'channels' then
  cursor, found = unpack(redis.call('HSCAN', keys.channels, request.cursor, 'COUNT', PAGE))
  for index = 1, #found, 2 do visit_channel(found[index]) end
elseif request.scanned == 'depths' then
  cursor = move_counts('depths', 'jobs')
elseif request.scanned == 'busy' then
  cursor = move_counts('busy', 'busy')
else
  cursor, found = unpack(redis.call('HSCAN', keys.timed, request.cursor, 'COUNT', PAGE))
  note_attempts(found)
end
return reply({ cursor = cursor, records = records, lanes = lanes })
