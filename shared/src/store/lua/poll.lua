-- Leases a poll channel's oldest events: those whose lease has run out, then new ones. With nothing to hand out it
-- writes nothing.
-- Arguments: channel id, lease in ms, most events, most bytes, and a token for this call.
-- Returns nothing if there is no such channel, or: the events; whether more remain; ms until it is worth
--   asking again without a hint, or -1.
local STEP = 64

local id, lease_ms, most, most_bytes = next_argument(), next_number(), next_number(), next_number()
local token = next_argument()
local state = redis.call('HMGET', channel_key(id), 'is_ordered', 'last_poll', 'last_deadline')
local is_ordered, last_token, last_deadline = unpack(state)
if not is_ordered then return false end
local queue, leased, due, returned = queue_key(id), leased_key(id), due_key(id), returned_key(id)

-- The answer to this same call was lost, so nobody has what it leased.
if last_token == token then
  for _, event in ipairs(redis.call('ZRANGE', due, last_deadline, last_deadline, 'BYSCORE')) do
    redis.call('ZADD', due, 0, event)
  end
end
-- An older one may be among those that are not back yet.
if not return_expired(id) then return { {}, 1, 0 } end

local events, deadlines, bytes, is_full = {}, {}, 0, false
local deadline = whole(now_us + lease_ms * 1000)

local function take(event)
  is_full = #events > 0 and bytes + #event > most_bytes
  if is_full then return false end
  local count = #events + 1
  events[count], bytes = event, bytes + #event
  deadlines[2 * count - 1], deadlines[2 * count] = deadline, event_id(event)
  return true
end

local function hand_out()
  local again = 0
  for _, event in ipairs(redis.call('ZRANGE', returned, 0, most - 1)) do
    if not take(string.sub(redis.call('HGET', leased, event), NUMBER_WIDTH + 1)) then break end
    again = again + 1
  end

  -- In steps that start small, since events may be large.
  local step = 4
  while #events < most and not is_full do
    local first = #events - again
    local slice = redis.call('LRANGE', queue, first, first + math.min(step, most - #events) - 1)
    for _, event in ipairs(slice) do
      if not take(event) then break end
    end
    if #slice < step then break end
    step = math.min(step * 4, STEP)
  end

  local new = #events - again
  if new > 0 then
    local fields, number = {}, redis.call('HINCRBY', channel_key(id), 'handed_out', new) - new
    for index = 1, new do
      fields[2 * index - 1] = deadlines[2 * (again + index)]
      fields[2 * index] = string.format('%015d', number + index) .. events[again + index]
    end
    call_with(fields, 'HSET', leased)
  end
  call_with(deadlines, 'ZADD', due)
  if #events > 0 then redis.call('HSET', channel_key(id), 'last_poll', token, 'last_deadline', deadline) end
  if again > 0 then redis.call('ZREMRANGEBYRANK', returned, 0, again - 1) end
  if new > 0 then redis.call('LTRIM', queue, new, -1) end
end

if not (is_ordered == '1' and redis.call('EXISTS', due) == 1) then hand_out() end

local next_due = #events == 0 and redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
return {
  events,
  math.min(redis.call('EXISTS', queue, returned), 1),
  next_due and math.ceil((next_due - now_us) / 1000) or -1,
}
