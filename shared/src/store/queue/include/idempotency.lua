-- Remembers the first use of each idempotency key, so that a repeated request can be recognised.
-- @include queue/include/idempotency_buckets.lua
-- @include redis/include/expiry.lua
-- @include usage/include/ledger.lua

-- A key's first use is `<fingerprint> <answer>`: the fingerprint of the first request, and the ids it was answered
-- with. An answer of one id is packed into a bucket. A longer answer gets a Redis key of its own.
local function first_use(key)
  local entry = key_table.get(key)
  if not entry then return expiry.get(key_for.idempotency(key)) end
  local id = string.format('%08x-%04x-%04x-%04x-%04x%08x', struct.unpack('>I4I2I2I2I2I4', entry))
  return string.sub(entry, 17) .. ' ' .. id
end

-- A key in a bucket takes about this much. A longer answer takes its own length, and a Redis key and a deadline.
local function bytes_of_use(answer)
  local BUCKET_ENTRY_BYTES, LONG_ANSWER_OVERHEAD_BYTES = 75, 300
  return #answer == 36 and BUCKET_ENTRY_BYTES or #answer + LONG_ANSWER_OVERHEAD_BYTES
end

-- `key` is an `IdempotencyKey`. A stored key does not name its owner, which would make it larger. So the bytes of all
-- keys that expire at about the same time are noted for each user, and `expire.lua` subtracts them together.
local function remember_use(key, answer)
  local PERIODS_PER_WINDOW = 100
  if #answer == 36 then
    key_table.set(key.key, key_table.hex_to_bytes((string.gsub(answer, '-', ''))) .. key.fingerprint, key.window_ms)
  else
    expiry.set(key_for.idempotency(key.key), key.fingerprint .. ' ' .. answer, key.window_ms)
  end
  local period_s = math.ceil(key.window_ms / 1000 / PERIODS_PER_WINDOW)
  local end_s, bytes = math.ceil((now_ms + key.window_ms) / 1000 / period_s) * period_s, bytes_of_use(answer)
  if redis.call('HINCRBY', key_for.key_bytes(whole(end_s)), key.owner, bytes) == bytes then
    expiry.set_lifetime(key_for.key_bytes(whole(end_s)), end_s * 1000 - now_ms)
  end
  ledger.add('redis', key.owner, 'idempotency_keys', bytes)
end

local function forget_use(key)
  key_table.delete(key)
  expiry.delete(key_for.idempotency(key))
end

-- Frees a key and returns its fingerprint, but only if the key was answered with this id. That way, cancelling one run
-- of a schedule does not free the schedule's key.
local function free_key(key, id)
  local fingerprint, answer = string.match(key and first_use(key) or '', '^(%S+) (.*)$')
  if answer ~= id then return nil end
  forget_use(key)
  return fingerprint
end
