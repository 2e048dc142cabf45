-- Publishes a batch of requests, each one all or nothing: its messages become their topics' last values, enter the
-- channels that the sender chose, and go to live subscribers. A batch that comes again gets the same answer.
-- Arguments: the sender's session, its batch number, the catalog version that it chose channels by, the changes to
--   log for a queued and for a dropped job, then for each request its parts and `end`.
--   Parts: `event` with a topic and the event; `queue` with a poll channel's id, or `job` with a channel's id and a
--   new job, both for the event before; `reply` with an id and the event; `await` with an id and a lifetime in ms;
--   `internal`; `once` with the lease token and id of the job that is publishing.
-- Returns nothing if the catalog has changed, or for each refused request: its place, `channel` or `memory`, and an id.
local sender, batch = sender_key(next_argument()), next_number()
local replayed = replayed_answer(sender, batch)
if replayed then return replayed end
if next_argument() ~= catalog_version() then return false end
local pending_change, cancelled_change = next_argument(), next_argument()

local channels, touched = {}, {}

local function channel_of(id)
  if not channels[id] then
    local fields = redis.call('HMGET', channel_key(id), 'capacity', 'max_bytes', 'drops', 'depth', 'bytes')
    channels[id] = {
      id = id, capacity = tonumber(fields[1]) or math.huge, max_bytes = tonumber(fields[2]) or math.huge,
      drops = fields[3] == '1', depth = tonumber(fields[4]) or 0, bytes = tonumber(fields[5]) or 0, events = {},
    }
    touched[#touched + 1] = channels[id]
  end
  return channels[id]
end

local function next_request()
  local request = { events = {}, routes = {}, needs = {}, bytes = 0, share = INTAKE_SHARE }
  local events, routes, needs = request.events, request.routes, request.needs
  local part = next_argument()
  while part ~= 'end' do
    if part == 'event' then
      local count = #events
      events[count + 1] = next_argument()
      events[count + 2] = next_argument()
    elseif part == 'queue' or part == 'job' then
      local channel = channel_of(next_argument())
      local entry = part == 'job' and next_new_job() or events[#events]
      local bytes, need = part == 'job' and #entry.record or #entry, needs[channel]
      if not need then
        need = { count = 0, bytes = 0 }
        needs[channel] = need
      end
      need.count, need.bytes, request.bytes = need.count + 1, need.bytes + bytes, request.bytes + bytes
      routes[#routes + 1], routes[#routes + 2] = channel, entry
    elseif part == 'reply' then
      append(request, 'replies', { id = next_argument(), event = next_argument() })
    elseif part == 'await' then
      request.awaited, request.awaited_ms = next_argument(), next_argument()
    elseif part == 'once' then
      request.token, request.job_id = next_argument(), next_argument()
    else
      request.share = CROWDED_SHARE -- Accepted work may use the headroom.
    end
    part = next_argument()
  end
  return request
end

-- An empty channel takes one event of any size.
local function is_over(channel, depth, bytes)
  return depth > channel.capacity or depth > 1 and bytes > channel.max_bytes
end

local used, limit = memory_use()

local function refusal_of(request)
  if used + request.bytes > limit * request.share then return 'memory', '' end
  for channel, need in pairs(request.needs) do
    if not channel.drops and is_over(channel, channel.depth + need.count, channel.bytes + need.bytes) then
      redis.call('HSET', channel_key(channel.id), 'is_awaited', 1)
      return 'channel', channel.id
    end
  end
end

-- A job publishes only while it is leased, and only once however often it runs.
local function is_due(request)
  if not request.token then return true end
  return redis.call('HEXISTS', lease_key(request.token), request.job_id) == 1
    and redis.call('SISMEMBER', keys.published, request.job_id) == 0
end

local last_values, live, jobs = {}, {}, {}
local is_watched = redis.call('PUBSUB', 'NUMSUB', prefix .. 'live')[2] > 0

local function accept(request)
  local events, routes = request.events, request.routes
  for index = 1, #events, 2 do
    local topic, event = events[index], events[index + 1]
    last_values[topic] = event
    if is_watched then
      local count = #live
      live[count + 1], live[count + 2], live[count + 3] = struct.pack('>I2I4', #topic, #event), topic, event
    end
  end
  for index = 1, #routes, 2 do
    local channel, entry = routes[index], routes[index + 1]
    if type(entry) == 'table' then
      jobs[#jobs + 1], channel.lane = entry, entry.lane
    else
      channel.events[#channel.events + 1] = entry
    end
  end
  for channel, need in pairs(request.needs) do
    channel.depth, channel.bytes = channel.depth + need.count, channel.bytes + need.bytes
    count_in_channel(channel.id, need.count, need.bytes)
  end
  for _, reply in ipairs(request.replies or {}) do
    if redis.call('GET', reply_key(reply.id)) == '' then
      redis.call('SET', reply_key(reply.id), reply.event, 'KEEPTTL')
      hint('ended', reply.id)
    end
  end
  if request.awaited then redis.call('SET', reply_key(request.awaited), '', 'PX', request.awaited_ms) end
  if request.token then redis.call('SADD', keys.published, request.job_id) end
  used = used + request.bytes
end

local refusals, place = {}, 0
while has_arguments() do
  local request = next_request()
  if is_due(request) then
    local reason, id = refusal_of(request)
    if reason then refusals[#refusals + 1] = { place, reason, id } else accept(request) end
  end
  place = place + 1
end

local fields, names = {}, {}
for topic, event in pairs(last_values) do
  fields[#fields + 1], fields[#fields + 2] = topic, event
  names[#names + 1], names[#names + 2] = 0, topic
end
call_with(fields, 'HSET', keys.last_values)
call_with(names, 'ZADD', keys.topics)
add_jobs(jobs, pending_change)

local news, dropped_jobs = {}, {}
for _, channel in ipairs(touched) do
  if #channel.events > 0 then
    if redis.call('EXISTS', queue_key(channel.id)) == 0 then news[#news + 1] = channel.id end
    call_with(channel.events, 'RPUSH', queue_key(channel.id))
  end
  if channel.drops then drop_oldest(channel, is_over, dropped_jobs, cancelled_change) end
end
write_depths()
write_events()
free_records(dropped_jobs)
if #news > 0 then hint('news', table.concat(news, ' ')) end
if #live > 0 then hint('live', table.concat(live)) end
return remember_answer(sender, batch, refusals)
