-- Gathers what a batch adds to channels' buffers, and writes it with a few calls for each channel.
-- @include dead/include/add_letter.lua
-- @include queue/include/ends.lua
-- @include queue/include/new_jobs.lua
-- @include redis/include/pubsub.lua
-- @include topics/include/channels.lua
-- @include topics/include/drop_oldest.lua
-- @include usage/include/shares.lua

local buffers_by_id, buffers, buffer_jobs, copies_without_room = {}, {}, {}, {}

local function buffer_of(id)
  if not buffers_by_id[id] then
    local fields = redis.call('HMGET', channel_key(id), 'capacity', 'max_bytes', 'drops', 'depth', 'bytes', 'front', 'lane', 'reserved')
    buffers_by_id[id] = {
      id = id, capacity = tonumber(fields[1]) or math.huge, max_bytes = tonumber(fields[2]) or math.huge,
      drops = fields[3] == '1', depth = tonumber(fields[4]) or 0, bytes = tonumber(fields[5]) or 0, events = {},
      front = tonumber(fields[6]) or 0, own_lane = fields[7] or '', exists = fields[1], reserved = tonumber(fields[8]) or 0,
    }
    buffers[#buffers + 1] = buffers_by_id[id]
  end
  return buffers_by_id[id]
end

-- A `need` is what a publication adds to one channel: its `count`, its `bytes`, and `is_poll`. Returns why the channel
-- has no room for it, if it has none. A channel that drops its oldest events always has room, but over its share of
-- Redis it stops growing.
local function buffer_refusal(buffer, need, is_accepted_work)
  if not buffer.drops and is_over_limits(buffer, buffer.depth + buffer.reserved + need.count, buffer.bytes + need.bytes) then
    return { kind = 'channel_full', channel = buffer.id }
  end
  local lane = need.is_poll and buffer.own_lane .. '/events' or buffer.own_lane
  local over_share = not need.only_moves
    and shares.try('lane', lane, need.bytes + (need.is_poll and 0 or need.count * ledger.JOB_OVERHEAD_BYTES), is_accepted_work)
  if over_share and buffer.drops then buffer.max_bytes = math.min(buffer.max_bytes, buffer.bytes) end
  return over_share and not buffer.drops and { kind = 'over_share', channel = buffer.id, share = over_share } or nil
end

local function count_into(buffer, need)
  buffer.depth, buffer.bytes = buffer.depth + need.count, buffer.bytes + need.bytes
  count_in_channel(buffer.id, need.count, need.bytes, need.is_poll and need.bytes or 0)
end

-- Makes a `ChannelCopy` a need. A poll channel's copy is the range `messages` of the payloads in `sent`.
local function measure_copy(copy, sent, messages)
  if copy.job then
    copy.count, copy.bytes = 1, #read_new_job(copy.job, sent).record
    return
  end
  local bytes = 0
  for index = messages.first, messages.last do bytes = bytes + #sent[index] end
  copy.count, copy.bytes, copy.is_poll = messages.last - messages.first + 1, bytes, true
end

-- A best-effort copy gets only the room that the other copies leave, so those must have been counted already.
local function add_copy(copy, sent, messages)
  local buffer = buffer_of(copy.channel)
  if copy.is_best_effort then
    if buffer_refusal(buffer, copy) then
      local is_kept = copy.letter_topic and not shares.try('user', owner_of(buffer.own_lane), copy.bytes + ledger.JOB_OVERHEAD_BYTES)
      if is_kept then copies_without_room[#copies_without_room + 1] = copy else count_dropped(buffer.id, copy.count) end
      return
    end
    count_into(buffer, copy)
  end
  if copy.job then
    buffer_jobs[#buffer_jobs + 1], buffer.lane = copy.job, copy.job.lane
  else
    local events, shift = buffer.events, #buffer.events - messages.first + 1
    for index = messages.first, messages.last do events[index + shift] = sent[index] end
  end
end

-- `records` is the request's `CopyRecords`, whose payloads are in `sent`.
local function write_buffers(records, sent)
  for _, copy in ipairs(copies_without_room) do
    local job = read_ticket(copy.job.ticket .. ' ' .. copy.job.lane)
    redis.call('SET', job_key(job.id), copy.job.record)
    count_usage('dead', 1, add_letter(job, sent[records.no_room_outcome], copy.letter_topic, records.no_room_error))
    redis.call('HINCRBY', keys.totals, 'failed', 1)
    if has_handlers then add_event(job.id, job.bytes, 0, sent[records.no_room_event]) end
  end
  add_jobs(buffer_jobs, sent[records.pending_event])
  local were_empty = {}
  for _, buffer in ipairs(buffers) do
    if #buffer.events > 0 then
      if redis.call('LLEN', queue_key(buffer.id)) == buffer.front then were_empty[#were_empty + 1] = buffer.id end
      call_with(buffer.events, 'RPUSH', queue_key(buffer.id))
    end
    if buffer.drops then drop_oldest(buffer, sent[records.dropped_event]) end
  end
  write_ends()
  if #were_empty > 0 then wake_up('news', table.concat(were_empty, ' ')) end
end
