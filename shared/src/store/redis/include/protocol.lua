-- The start of every script, and the only code that reads Redis's arguments. `script.rs` describes the contract, and
-- `runner.rs` builds the arguments: the payloads, then any payloads that did not fit, the request, and the context.
-- Only a script's own file uses `request` and `payloads`. An include takes what it needs as parameters.
-- Scripts and includes may all use the three files below without including them.
-- @include redis/include/context.lua
-- @include redis/include/keys.lua
-- @include redis/include/calls.lua

-- If a newer release has migrated the data, this process must not touch it.
do
  local format = tonumber(redis.call('HGET', keys.format, 'version'))
  if format and format > context.format then return redis.error_reply('NEWERFORMAT ' .. format) end
end

local request = cmsgpack.unpack(table.remove(ARGV))

local payloads = ARGV
for _, payload in ipairs(cmsgpack.unpack(table.remove(ARGV))) do payloads[#payloads + 1] = payload end

local reply_payloads = {}

-- Adds a payload to the reply, and returns its number. A missing value gives nil.
local function attach(bytes)
  if not bytes then return nil end
  reply_payloads[#reply_payloads + 1] = bytes
  return #reply_payloads
end

-- Adds a list of payloads to the reply, and returns their range. The reply may take `list` over, so do not use it afterwards.
local function attach_all(list)
  local first = #reply_payloads + 1
  if first == 1 then
    reply_payloads = list
  else
    for index, bytes in ipairs(list) do reply_payloads[first + index - 1] = bytes end
  end
  return { first = first, last = #reply_payloads }
end

-- Redis gives false for a missing value, but an optional field must be nil. Write `value or nil` for such a field.
local function reply(fields)
  -- An empty table would be packed as a list, so we write MessagePack's empty map ourselves.
  return { fields and next(fields) and cmsgpack.pack(fields) or '\128', reply_payloads }
end
