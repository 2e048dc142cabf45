-- Removes the tickets of cancelled jobs. A job that is cancelled deep in its lane leaves its ticket there, because
-- finding it could take too long. Its id goes into the `cancelled` set instead. A claim discards such a ticket on
-- reaching it, and a sweep removes it from a lane that is not moving.
local SWEEP_TICKETS = 2000

-- A sweep that is under way goes on, or steady cancelling would keep it from ever reaching the end of a long list. Its
-- position is made negative instead, which asks for another pass after this one.
local function request_sweep(lane)
  for _, list in ipairs({ held_back_key(lane), lane_key(lane) }) do
    local name = string.sub(list, #prefix + 1)
    if redis.call('EXISTS', list) == 1 then
      redis.call('HSET', keys.sweeps, name, whole(-math.abs(redis.call('HGET', keys.sweeps, name) or 0)))
    end
  end
end

-- Removes cancelled tickets from one page of a list. Returns where the next page starts, or nil at the end.
local function sweep_list(list, first)
  local ids, removed = {}, {}
  for index, ticket in ipairs(redis.pcall('LRANGE', list, first, first + SWEEP_TICKETS - 1)) do
    ids[index] = string.sub(ticket, 1, 36)
  end
  if #ids == 0 then return nil end
  for index, is_marked in ipairs(redis.call('SMISMEMBER', keys.cancelled, unpack(ids))) do
    if is_marked == 1 then
      -- Overwriting every cancelled ticket with the same value lets a single LREM remove them all.
      redis.call('LSET', list, first + index - 1, '')
      removed[#removed + 1] = ids[index]
    end
  end
  if #removed > 0 then redis.call('LREM', list, #removed, '') end
  call_with(removed, 'SREM', keys.cancelled)
  if redis.call('EXISTS', keys.cancelled) == 0 then redis.call('DEL', keys.sweeps) end
  return #ids == SWEEP_TICKETS and first + #ids - #removed or nil
end

-- A lane's age is read from its first ticket, so a cancelled ticket must not stay at the front.
local function sweep_front(lane)
  local MAX_SWEEPS = 5
  for _, list in ipairs({ held_back_key(lane), lane_key(lane) }) do
    for _ = 1, MAX_SWEEPS do
      local first = redis.call('LINDEX', list, 0)
      if not first or redis.call('SISMEMBER', keys.cancelled, string.sub(first, 1, 36)) == 0 then break end
      sweep_list(list, 0)
    end
  end
end
