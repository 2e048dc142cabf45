-- Replaces records with their converted form, and counts them in the ledger. Nothing else changes them while the
-- migration lasts. If another process has converted a record meanwhile, it is left as it is, and so is counted once.
-- @include dead/include/channel_count.lua
-- @include migrate/include/migration.lua
-- @include usage/include/ledger.lua

local function count_job(kind, id, old_bytes, new_bytes, job)
  local owner, letter_bytes = owner_of(job.lane), redis.call('HGET', letter_key(id), 'bytes')
  if kind == 'schedule' then
    ledger.add('redis', owner, 'schedules', new_bytes + ledger.JOB_OVERHEAD_BYTES)
  elseif kind == 'job' and letter_bytes then
    ledger.add('redis', owner, 'dead_letters', letter_bytes + 0)
    count_channel_letters(job.lane, 1)
  elseif kind == 'job' then
    -- The job's ticket keeps the old size, and that is what is subtracted when the job ends.
    ledger.add_to_lane('redis', job.lane, old_bytes + ledger.JOB_OVERHEAD_BYTES)
    if redis.call('HEXISTS', keys.last_errors, id) == 1 then redis.call('HINCRBY', keys.retrying, job.lane, 1) end
    if job.origin then lane_counts.change(job.lane).origin = job.origin end
  end
end

local function count_result(key, outcome)
  local owner = redis.call('HGET', key, 'owner')
  if not owner then return end
  redis.call('HSET', key, 'bytes', #outcome)
  ledger.add('redis', owner, 'results', #outcome)
end

local function count_channel(channel)
  local key = channel_key(channel.id)
  redis.call('HSET', key, 'lane', channel.lane)
  if channel.is_poll then ledger.add_to_lane('redis', channel.lane .. '/events', tonumber(redis.call('HGET', key, 'bytes')) or 0) end
end

for index, each in ipairs(is_migrating() and request.converted or {}) do
  local at, record = each.at, payloads[request.records.first + index - 1]
  local kind, name = string.match(at.key, '^([%a_]+):?(.*)$', #prefix + 1)
  local old = at.field and redis.call('HGET', at.key, at.field) or not at.field and redis.call('GETRANGE', at.key, 0, 0)
  if old and string.byte(old) == 1 then
    if at.field then redis.call('HSET', at.key, at.field, record) else redis.call('SET', at.key, record) end
    if each.job then count_job(kind, name, at.bytes, #record, each.job) end
    if each.channel then count_channel(each.channel) end
    if kind == 'result' and at.field == 'outcome' then count_result(at.key, record) end
  end
end
ledger.write()
return reply()
