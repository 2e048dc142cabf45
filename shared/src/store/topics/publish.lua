-- Publishes a batch of publications, each of them completely or not at all. The messages become their topics' last
-- values, enter the channels that the sender chose, and go to live subscribers. A batch that is sent again gets the
-- same reply.
--
-- A publication with too many copies for one call comes with a plan in their place. The script reserves room in its
-- channels and stores the plan, and `fan_out_step.lua` then makes the copies.
-- @include queue/include/idempotency.lua
-- @include queue/include/new_jobs.lua
-- @include redis/include/expiry.lua
-- @include redis/include/pubsub.lua
-- @include redis/include/repeats.lua
-- @include resources/include/tree.lua
-- @include topics/include/buffers.lua
-- @include topics/include/channels.lua
-- @include topics/include/drop_oldest.lua
-- @include topics/include/last_values.lua
-- @include topics/include/live.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local earlier = earlier_reply(request.batch)
if earlier then return reply(earlier) end

do
  local current, chosen_by = catalog_version(), request.catalog
  if not (chosen_by and chosen_by.generation == current.generation and chosen_by.changes == current.changes) then
    return reply({ is_catalog_stale = true })
  end
end

local used, limit = memory_use()
local refusals, publications_seen, must_be_saved = {}, 0, false
shares.start(request.byte_limits, 0)

-- Returns the room that a publication needs in each channel, and the count and bytes of all its copies.
local function measure(publication)
  local needs, count, bytes = {}, 0, 0
  local function add_need(copy)
    count, bytes = count + copy.count, bytes + copy.bytes + (copy.is_poll and 0 or copy.count * ledger.JOB_OVERHEAD_BYTES)
    if copy.is_best_effort then return end
    local buffer = buffer_of(copy.channel)
    local need = needs[buffer] or { count = 0, bytes = 0, is_poll = copy.is_poll }
    need.count, need.bytes, needs[buffer] = need.count + copy.count, need.bytes + copy.bytes, need
  end
  for _, group in ipairs(publication.groups) do
    for _, copy in ipairs(group.copies) do
      measure_copy(copy, payloads, group.json or group.messages)
      add_need(copy)
    end
  end
  for _, need in ipairs(publication.plan and publication.plan.needs or {}) do add_need(need) end
  return needs, count, bytes
end

local function refusal_of(publication, needs, copies, bytes)
  local key, owner = publication.idempotency_key, publication.owner
  local first = key and first_use(key.key)
  if first then return { kind = 'repeat', first_use = first } end
  if publication.needs_resource and not last_values.is_resource(publication.groups[1].topic) then return { kind = 'no_resource' } end
  -- A forward with one copy frees as much memory as it takes, so it is never refused for lack of memory. Relayer's
  -- other internal publications may use the memory that is reserved for accepted work.
  local only_moves = publication.leased_job and copies <= 1
  if not only_moves then
    local largest = shares.largest_part()
    if bytes > largest then return { kind = 'never_fits', bytes = bytes, room = math.floor(largest) } end
    if used > limit * (publication.is_internal and CROWDED_SHARE or INTAKE_SHARE) then return { kind = 'no_memory' } end
  end
  local over_share = key and shares.try('idempotency_keys', owner, bytes_of_use(publication.ids))
  if over_share then return { kind = 'over_share', share = over_share } end
  for _, group in ipairs(publication.groups) do
    local refusal = not group.skips_last_value and last_values.refusal(group.topic, payloads[group.messages.last], owner)
    if refusal and not publication.may_skip_last_values then return refusal end
    group.skips_last_value = group.skips_last_value or refusal
  end
  for buffer, need in pairs(needs) do
    need.only_moves = only_moves
    local refusal = buffer_refusal(buffer, need, publication.is_internal)
    if refusal then
      redis.call('HSET', channel_key(buffer.id), 'is_awaited', 1)
      return refusal
    end
  end
end

-- A job publishes only while it is leased, and only once however often it runs.
local function is_due(job)
  return redis.call('HEXISTS', lease_key(job.token), job.id) == 1 and redis.call('SISMEMBER', keys.published, job.id) == 0
end

local function keep_first_replies(replies)
  for _, each in ipairs(replies) do
    if redis.call('GET', key_for.reply(each.request_id)) == '' then
      redis.call('SET', key_for.reply(each.request_id), payloads[each.message])
      wake_up('ended', each.request_id)
    end
  end
end

local function store_plan(plan, needs)
  for buffer, need in pairs(needs) do buffer.reserved = redis.call('HINCRBY', channel_key(buffer.id), 'reserved', need.count) end
  redis.call('HSET', key_for.fan_out(plan.id), 'plan', payloads[plan.record], 'next', 0, 'bytes', whole(plan.bytes))
  redis.call('ZADD', keys.fan_outs, whole(now_ms), plan.id)
  redis.call('HINCRBY', keys.usage, 'fan_out_bytes', whole(plan.bytes))
end

local function accept(publication, needs)
  if publication.plan then store_plan(publication.plan, needs) end
  for buffer, need in pairs(publication.plan and {} or needs) do count_into(buffer, need) end
  for _, group in ipairs(publication.groups) do
    local messages = group.messages
    if not group.skips_last_value then last_values.set(group.topic, payloads[messages.last], publication.owner) end
    for index = messages.first, is_watched and messages.last or 0 do add_live(group.topic, group.note or '', payloads[index]) end
    for _, copy in ipairs(group.copies) do add_copy(copy, payloads, group.json or messages) end
  end
  local key, awaited, job = publication.idempotency_key, publication.awaited_reply, publication.leased_job
  if publication.replies then keep_first_replies(publication.replies) end
  if awaited then expiry.set(key_for.reply(awaited.request_id), '', awaited.lifetime_ms) end
  if key then remember_use(key, publication.ids) end
  if job then redis.call('SADD', keys.published, job.id) end
  must_be_saved = must_be_saved or key or awaited or job or publication.replies
end

-- Counts one publication, and returns whether it is accepted.
local function note_decision(reason)
  if reason then refusals[#refusals + 1] = { index = publications_seen, reason = reason } end
  publications_seen = publications_seen + 1
  return not reason
end

-- Accepts a publication if it can. Otherwise returns the refusal.
local function accept_or_refusal(publication)
  local needs, copies, bytes = measure(publication)
  local refusal = refusal_of(publication, needs, copies, bytes)
  shares.conclude(refusal)
  if refusal then return refusal end
  accept(publication, needs)
  must_be_saved = must_be_saved or copies > 0
end

local function take_publication(publication)
  if publication.leased_job and not is_due(publication.leased_job) then return note_decision(nil) end
  note_decision(accept_or_refusal(publication))
end

-- If the whole series does not fit, some of its publications still may, so they are then decided one by one.
local function take_series(series)
  local messages = series.groups[1].messages
  local refusal = accept_or_refusal(series)
  if not refusal then
    publications_seen = publications_seen + messages.last - messages.first + 1
    return
  end
  for index = messages.first, messages.last do
    messages.first, messages.last = index, index
    take_publication(series)
  end
end

local function take_resource_writes(writes)
  local lacks_memory = used > limit * INTAKE_SHARE and { kind = 'no_memory' }
  last_values.look_for_recent_writes(writes.topics)
  for index, topic in ipairs(writes.topics) do
    local value, owner = payloads[writes.values.first + index - 1], writes.owners[index] or writes.owners[1]
    local refusal = not last_values.is_resource(topic) and { kind = 'no_resource' } or lacks_memory
    if note_decision(refusal or last_values.refusal(topic, value, owner)) then
      last_values.set(topic, value, owner)
      add_live(topic, '', value)
    end
  end
  shares.conclude(false)
end

for _, item in ipairs(request.items) do
  if item.topics then take_resource_writes(item) elseif item.is_series then take_series(item) else take_publication(item) end
end

local has_saved, has_unsaved = last_values.write()
write_buffers(request.records, payloads)
write_live()
-- If the batch only changed values in memory, its reply is kept in memory too, so that it costs no write to disk.
if not (has_saved or must_be_saved) then redis.set_repl(redis.REPL_NONE) end
return reply(remember_reply(request.batch, { refusals = refusals, has_unsaved_values = has_unsaved }))
