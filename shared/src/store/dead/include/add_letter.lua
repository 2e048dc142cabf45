-- Adds a job to the dead letters.
-- @include dead/include/channel_count.lua
-- @include overflow/include/references.lua
-- @include queue/include/ticket.lua
-- @include usage/include/ledger.lua

-- Makes a dead letter of a job whose record is stored. Returns its bytes in Redis, which the caller adds to the usage.
local function add_letter(job, outcome, topic, cause, has_response)
  local LETTER_OVERHEAD_BYTES = 600
  -- Times of death must be unique, because they are the cursors for paging. To keep them unique across partitions, each
  -- partition uses only times that leave its own number as the remainder when divided by the partition count.
  local latest = tonumber(redis.call('ZRANGE', keys.dead, -1, -1, 'WITHSCORES')[2]) or 0
  local earliest, partitions = math.max(now_us, latest + 1), redis.call('HGET', keys.format, 'partitions') or 1
  local died = whole(earliest + (string.match(prefix, '{(%d+)}') - earliest) % partitions)
  local moved = overflow.moved_bytes_at(job_key(job.id))
  local bytes = job.bytes - moved + #outcome + LETTER_OVERHEAD_BYTES
  redis.call('ZADD', key_for.owner_dead(owner_of(job.lane)), died, job.id)
  redis.call('HSET', letter_key(job.id), 'ticket', write_held(job), 'outcome', outcome, 'bytes', whole(bytes),
    'moved', whole(moved), 'topic', topic, 'error', cause)
  redis.call('ZADD', keys.dead, died, job.id)
  count_channel_letters(job.lane, 1)
  -- A response is counted apart, because unlike the job's record it never moves to MongoDB.
  local response_bytes = has_response and #outcome or 0
  if has_response then redis.call('HSET', letter_key(job.id), 'response_bytes', response_bytes) end
  ledger.add('redis', owner_of(job.lane), 'failed_responses', response_bytes)
  ledger.add('redis', owner_of(job.lane), 'dead_letters', bytes - response_bytes)
  ledger.add('overflow', owner_of(job.lane), 'dead_letters', moved)
  return bytes
end
