-- Publishes a batch of requests, each one all or nothing: its messages become their topics' last values, enter the
-- channels that the sender chose, and go to live subscribers. A batch that comes again gets the same answer.
-- Arguments: the sender's session, its batch number, the catalog version that it chose channels by, the changes to
--   log for a queued and for a dropped job, then for each request its parts and `end`.
--   Parts: `event` with a topic and a record; then for that event `note` with a note, `json` with its form for
--   channels if that differs, `queue` with a poll channel's id, and `job` with a channel's id and a new job.
--   `reply` with an id and the event; `await` with an id and a lifetime in ms; `internal`; `once` with the lease token
--   and id of the job that is publishing; `resource`, if its first topic must be one.
-- Returns nothing if the catalog has changed, or: for each refused request its place, `channel`, `memory` or `missing`,
--   and an id; and whether values wait to be saved.
local sender, batch = sender_key(next_argument()), next_number()
local replayed = replayed_answer(sender, batch)
if replayed then return replayed end
if next_argument() ~= catalog_version() then return false end
local pending_change, cancelled_change = next_argument(), next_argument()

local channels, touched = {}, {}

local function read_channel(id)
  local fields = redis.call('HMGET', channel_key(id), 'capacity', 'max_bytes', 'drops', 'depth', 'bytes')
  channels[id] = {
    id = id, capacity = tonumber(fields[1]) or math.huge, max_bytes = tonumber(fields[2]) or math.huge,
    drops = fields[3] == '1', depth = tonumber(fields[4]) or 0, bytes = tonumber(fields[5]) or 0, events = {},
  }
  touched[#touched + 1] = channels[id]
  return channels[id]
end

-- The hottest loop of a publish, so it reads the arguments itself.
local function next_request()
  local request = { events = {}, routes = {}, needs = {}, bytes = 0, share = INTAKE_SHARE }
  local events, routes, needs, arguments = request.events, request.routes, request.needs, ARGV
  local event_count, route_count, json = 0, 0, nil
  while true do
    local at = argument_index + 1
    local part = arguments[at]
    argument_index = at
    if part == 'event' then
      json, argument_index = arguments[at + 2], at + 2
      events[event_count + 1], events[event_count + 2], events[event_count + 3] = arguments[at + 1], json, ''
      event_count = event_count + 3
    elseif part == 'queue' or part == 'job' then
      argument_index = at + 1
      local channel = channels[arguments[at + 1]] or read_channel(arguments[at + 1])
      local entry = part == 'job' and next_new_job() or json
      local bytes, need = part == 'job' and #entry.record or #entry, needs[channel]
      if not need then
        need = { count = 0, bytes = 0 }
        needs[channel] = need
      end
      need.count, need.bytes, request.bytes = need.count + 1, need.bytes + bytes, request.bytes + bytes
      routes[route_count + 1], routes[route_count + 2], route_count = channel, entry, route_count + 2
    elseif part == 'end' then
      return request
    elseif part == 'resource' then
      request.is_resource = true
    elseif part == 'note' then
      events[event_count] = next_argument()
    elseif part == 'json' then
      json = next_argument()
    elseif part == 'reply' then
      append(request, 'replies', { id = next_argument(), event = next_argument() })
    elseif part == 'await' then
      request.awaited, request.awaited_ms = next_argument(), next_argument()
    elseif part == 'once' then
      request.token, request.job_id = next_argument(), next_argument()
    else
      request.share = CROWDED_SHARE -- Accepted work may use the headroom.
    end
  end
end

-- An empty channel takes one event of any size.
local function is_over(channel, depth, bytes)
  return depth > channel.capacity or depth > 1 and bytes > channel.max_bytes
end

local used, limit = memory_use()

local function refusal_of(request)
  if request.is_resource and not is_resource(kind_of(request.events[1])) then return 'missing', '' end
  -- A forward with one copy frees as much as it takes.
  local only_moves = request.token and #request.routes <= 2
  if not only_moves and used + request.bytes > limit * request.share then return 'memory', '' end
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

local function keep_first_replies(replies)
  for _, reply in ipairs(replies) do
    if redis.call('GET', reply_key(reply.id)) == '' then
      redis.call('SET', reply_key(reply.id), reply.event, 'KEEPTTL')
      hint('ended', reply.id)
    end
  end
end

local jobs, must_be_saved = {}, false

local function accept(request)
  local events, routes = request.events, request.routes
  must_be_saved = must_be_saved or #routes > 0 or not request.is_resource
  for index = 1, #events, 3 do
    set_last_value(events[index], events[index + 1], request.is_resource)
    add_live(events[index], events[index + 2], events[index + 1])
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
  if request.replies then keep_first_replies(request.replies) end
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

local has_saved, has_unsaved = write_last_values()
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
write_live()
-- A batch of frames alone must not cost a write to disk.
if not (has_saved or must_be_saved) then redis.set_repl(redis.REPL_NONE) end
return remember_answer(sender, batch, { refusals, has_unsaved and 1 or 0 })
