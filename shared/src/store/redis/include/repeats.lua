-- Makes a script safe to run twice, which happens when its reply is lost. A sender numbers its batches and has only one
-- in flight at a time, so only its last number and reply must be kept. `batch` is a `BatchId`.
-- @include redis/include/expiry.lua

-- Returns the reply that this batch got before, if it has run.
local function earlier_reply(batch)
  local last = redis.call('GET', key_for.sender(batch.session))
  if not last then return nil end
  local number, fields = cmsgpack.unpack(last)
  return number >= batch.number and fields or nil
end

local function remember_reply(batch, fields, window_ms)
  local REPLAY_WINDOW_MS = 60000
  expiry.set(key_for.sender(batch.session), cmsgpack.pack(batch.number, fields), window_ms or REPLAY_WINDOW_MS)
  return fields
end
