-- Goes through part of a poll channel, and removes the events of some topics. The queue is searched from its end, since
-- events leave it at the front. They leave for the `leased` hash, which is therefore searched last.
--
-- The caller decides which topics to erase. If a step meets a topic that it has no verdict on, it is done again.
-- @include overflow/include/references.lua
-- @include redis/include/pubsub.lua
-- @include topics/include/channels.lua
-- @include topics/include/polled.lua

local PAGE, MAX_BYTES = 500, 4 * 1024 * 1024
-- No event and no reference is an empty string.
local REMOVED = ''

local id, verdicts = request.channel, request.verdicts
local unknown, pages, count, bytes = {}, {}, 0, 0

-- An event starts with its id and then its topic, which is returned here as it is written in JSON.
local function is_erased(event)
  local topic = string.match(event, '^{"id":"[%x-]*","topic":(".-"),"') or '""'
  if verdicts[topic] == nil then verdicts[topic], unknown[#unknown + 1] = false, topic end
  if verdicts[topic] then count, bytes = count + 1, bytes + #event end
  return verdicts[topic]
end

local function search_queue(kept)
  local queue, examined, examined_bytes = queue_key(id), 0, 0
  while examined < PAGE and examined_bytes < MAX_BYTES do
    local index = -(kept + examined + 1)
    local event = redis.call('LINDEX', queue, index)
    if not event then break end
    if overflow.bytes_of(event) then
      pages[#pages + 1] = attach(event)
    elseif is_erased(event) then
      redis.call('LSET', queue, index, REMOVED)
    end
    examined, examined_bytes = examined + 1, examined_bytes + #event
  end
  if count > 0 then redis.call('LREM', queue, -count, REMOVED) end
  return examined > 0 and { queue = kept + examined - count } or { leased = '0' }
end

local function search_leased(from)
  local cursor, fields = unpack(redis.call('HSCAN', leased_key(id), from, 'COUNT', PAGE / 10))
  for index = 1, #fields, 2 do
    if is_erased(string.sub(fields[index + 1], NUMBER_WIDTH + 1)) then
      redis.call('HDEL', leased_key(id), fields[index])
      redis.call('ZREM', due_key(id), fields[index])
      redis.call('ZREM', returned_key(id), fields[index])
    end
  end
  return cursor ~= '0' and { leased = cursor } or nil
end

record_polled(id)
local from = request.position
local next_position
if from.queue then next_position = search_queue(from.queue) else next_position = search_leased(from.leased) end
if count > 0 then
  count_in_channel(id, -count, -bytes, -bytes)
  write_channel_depths()
  wake_up('news', id)
end
return reply({ erased = count, unknown_topics = unknown, pages = pages, next = next_position })
