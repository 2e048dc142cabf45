-- A compact table for idempotency keys. A Redis key for each would take over 200 bytes, so they share small hashes
-- (buckets), which Redis stores as listpacks while they have at most 128 fields of at most 64 bytes.
-- The table grows by linear hashing: whenever it is too full, one bucket is split in two. So no call moves many keys.
-- A field is 12 bytes of the key's salted digest. A value starts with its deadline, as four bytes of Unix seconds.
local key_table = {}

-- Lua allows 200 locals in scope at once, and `publish.lua` is close to that. This block keeps its locals out of the
-- count.
define_on_first_use(key_table, function()
  local KEYS_PER_BUCKET, SWEEP_INTERVAL_S = 40, 600

  local idempotency_index

  -- The salt keeps a caller from choosing keys that all fall into one bucket.
  local function read_index()
    if not idempotency_index then
      local salt, buckets = unpack(redis.call('HMGET', keys.idempotency_index, 'salt', 'buckets'))
      idempotency_index = { salt = salt or whole(now_us), buckets = tonumber(buckets) or 1 }
    end
    return idempotency_index
  end

  function key_table.hex_to_bytes(hex)
    return (string.gsub(hex, '%x%x', function(pair) return string.char(tonumber(pair, 16)) end))
  end

  local function power_of_two_within(number) return 2 ^ (select(2, math.frexp(number)) - 1) end

  local function bucket_of(field, buckets)
    local hash, size = struct.unpack('>I4', field), power_of_two_within(buckets)
    return whole(hash % (2 * size) < buckets and hash % (2 * size) or hash % size)
  end

  local function locate_entry(key)
    local index = read_index()
    local field = key_table.hex_to_bytes(string.sub(redis.sha1hex(index.salt .. key), 1, 24))
    return bucket_of(field, index.buckets), field
  end

  local function deadline_of(value) return (struct.unpack('>I4', value)) end

  local function split_next_bucket(index)
    local old, new = whole(index.buckets - power_of_two_within(index.buckets)), whole(index.buckets)
    local entries, moved, moved_fields = redis.call('HGETALL', key_for.bucket(old)), {}, {}
    for at = 1, #entries, 2 do
      if bucket_of(entries[at], index.buckets + 1) == new then
        moved_fields[#moved_fields + 1] = entries[at]
        moved[2 * #moved_fields - 1], moved[2 * #moved_fields] = entries[at], entries[at + 1]
      end
    end
    if #moved > 0 then redis.call('ZADD', keys.idempotency_sweeps, redis.call('ZSCORE', keys.idempotency_sweeps, old) or 0, new) end
    call_with(moved, 'HSET', key_for.bucket(new))
    index.buckets = index.buckets + 1
    redis.call('HSET', keys.idempotency_index, 'buckets', whole(index.buckets))
    call_with(moved_fields, 'HDEL', key_for.bucket(old))
  end

  function key_table.get(key)
    local bucket, field = locate_entry(key)
    local value = redis.call('HGET', key_for.bucket(bucket), field)
    return value and deadline_of(value) * 1000 > now_ms and string.sub(value, 5)
  end

  function key_table.set(key, value, lifetime_ms)
    local index, deadline = read_index(), math.ceil((now_ms + lifetime_ms) / 1000)
    local bucket, field = locate_entry(key)
    redis.call('HSETNX', keys.idempotency_index, 'salt', index.salt)
    redis.call('ZADD', keys.idempotency_sweeps, 'LT', whole(deadline), bucket)
    local added = redis.call('HSET', key_for.bucket(bucket), field, struct.pack('>I4', deadline) .. value)
    if redis.call('HINCRBY', keys.idempotency_index, 'count', added) > KEYS_PER_BUCKET * index.buckets then
      split_next_bucket(index)
    end
  end

  -- The index is deleted with the last entry, so that an empty system leaves no keys behind.
  local function count_removed_entries(count)
    if count > 0 and redis.call('HINCRBY', keys.idempotency_index, 'count', whole(-count)) <= 0 then
      redis.call('DEL', keys.idempotency_index, keys.idempotency_sweeps)
      idempotency_index = nil
    end
  end

  function key_table.delete(key)
    local bucket, field = locate_entry(key)
    count_removed_entries(redis.call('HDEL', key_for.bucket(bucket), field))
  end

  -- Removes a bucket's expired keys. That reads the whole bucket, so the next sweep is put off for long enough to find
  -- several keys at once.
  function key_table.sweep(bucket)
    local entries, expired, earliest = redis.call('HGETALL', key_for.bucket(bucket)), {}, math.huge
    for at = 1, #entries, 2 do
      local deadline = deadline_of(entries[at + 1])
      if deadline * 1000 <= now_ms then expired[#expired + 1] = entries[at] else earliest = math.min(earliest, deadline) end
    end
    call_with(expired, 'HDEL', key_for.bucket(bucket))
    if earliest == math.huge then
      redis.call('ZREM', keys.idempotency_sweeps, bucket)
    else
      redis.call('ZADD', keys.idempotency_sweeps, whole(math.max(earliest, now_ms / 1000 + SWEEP_INTERVAL_S)), bucket)
    end
    count_removed_entries(#expired)
  end
end)
