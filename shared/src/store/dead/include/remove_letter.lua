-- Removes a dead letter, for the scripts that replay, purge and trim them.
-- @include dead/include/channel_count.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include usage/include/ledger.lua
-- @include usage/include/usage.lua

-- The bytes of the letters that this script has removed, by user.
local removed_bytes = {}

-- Removes a dead letter from the indexes and the usage counts, and returns its job. The job's record is not deleted.
local function remove_letter(id)
  local letter = redis.call('HMGET', letter_key(id), 'ticket', 'bytes', 'moved', 'response_bytes')
  if redis.call('ZREM', keys.dead, id) == 0 then return nil end
  local job = read_ticket(letter[1] or id)
  redis.call('ZREM', key_for.owner_dead(owner_of(job.lane)), id)
  redis.call('DEL', letter_key(id))
  count_channel_letters(job.lane, -1)
  count_usage('dead', -1, -(tonumber(letter[2]) or 0))
  ledger.add('redis', owner_of(job.lane), 'failed_responses', -(letter[4] or 0))
  ledger.add('redis', owner_of(job.lane), 'dead_letters', (letter[4] or 0) - (tonumber(letter[2]) or 0))
  count_in(removed_bytes, owner_of(job.lane), tonumber(letter[2]) or 0)
  job.moved_bytes = tonumber(letter[3]) or 0
  ledger.add('overflow', owner_of(job.lane), 'dead_letters', -job.moved_bytes)
  return job
end
