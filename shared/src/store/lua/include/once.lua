-- Idempotency keys. Each holds its first request's fingerprint, and behind a space what that was answered.
local function first_use(key) return redis.call('GET', once_key(key)) end

local function remember_use(key, fingerprint, answer)
  local LIFETIME_MS = 24 * 3600 * 1000
  redis.call('SET', once_key(key), fingerprint .. ' ' .. answer, 'PX', LIFETIME_MS)
end
