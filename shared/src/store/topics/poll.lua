-- Leases a poll channel's oldest events: first those whose lease has run out, then new ones. On an idle channel the
-- script writes nothing.
-- @include topics/include/polled.lua

local STEP = 64

local id, token = request.channel, request.token
local lease_ms, max_events, max_bytes = request.limits.lease, request.limits.max_events, request.limits.max_bytes
local state = redis.call('HMGET', channel_key(id), 'is_ordered', 'last_poll', 'last_deadline')
local is_ordered, last_token, last_deadline = unpack(state)
if not is_ordered then return reply({ is_deleted = true }) end
local queue, leased, due, returned = queue_key(id), leased_key(id), due_key(id), returned_key(id)

record_polled(id)
-- This call is a repeat whose first reply was lost. Nobody received the events that it leased, so their leases end now.
if last_token == token then
  for _, event in ipairs(redis.call('ZRANGE', due, last_deadline, last_deadline, 'BYSCORE')) do
    redis.call('ZADD', due, 0, event)
  end
end
-- If expired events remain to be returned, the oldest may be among them. The caller asks again, to keep the order.
if not return_expired(id) then return reply({ has_more = true, ask_again_in_ms = 0 }) end

local events, ids, bytes, is_full = {}, {}, 0, false
local moved_page
local again, deadline = 0, whole(now_us + lease_ms * 1000)

local function take(event)
  -- The caller must bring a page of moved events back to Redis before they can be handed out.
  moved_page = string.byte(event) == 255 and event
  is_full = moved_page or #events > 0 and bytes + #event > max_bytes
  if is_full then return false end
  local count = #events + 1
  events[count], ids[count], bytes = event, event_id(event), bytes + #event
  return true
end

local function hand_out()
  local deadlines = {}
  for _, event in ipairs(redis.call('ZRANGE', returned, 0, max_events - 1)) do
    if not take(string.sub(redis.call('HGET', leased, event), NUMBER_WIDTH + 1)) then break end
    again = again + 1
    deadlines[2 * again - 1], deadlines[2 * again] = deadline, event
  end

  -- The queue is read in steps that start small, since events may be large and we stop at `max_bytes`.
  local step, bytes_again = 4, bytes
  while #events < max_events and not is_full do
    local first = #events - again
    local slice = redis.call('LRANGE', queue, first, first + math.min(step, max_events - #events) - 1)
    for _, event in ipairs(slice) do
      if not take(event) then break end
    end
    if #slice < step then break end
    step = math.min(step * 4, STEP)
  end

  call_with(deadlines, 'ZADD', due)
  if again > 0 then redis.call('ZREMRANGEBYRANK', returned, 0, again - 1) end
  if #events > 0 then redis.call('HSET', channel_key(id), 'last_poll', token, 'last_deadline', deadline) end
  if #events > again then
    redis.call('HSET', channel_key(id), 'front', #events - again, 'front_bytes', bytes - bytes_again,
      'front_ids', table.concat(ids, '', again + 1))
  end
end

if not (is_ordered == '1' and redis.call('EXISTS', due) == 1) then hand_out() end

local count = #events
local next_due = count == 0 and redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
return reply({
  events = attach_all(events),
  moved_page = attach(count == 0 and moved_page),
  has_more = redis.call('LLEN', queue) > count - again or redis.call('EXISTS', returned) == 1,
  ask_again_in_ms = next_due and math.max(math.ceil((next_due - now_us) / 1000), 0) or nil,
})
