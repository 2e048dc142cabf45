-- Looks up fields and lanes' keys for a whole batch at once, to save Redis calls.

-- Returns a table of those of the named fields that a hash has, with their values.
local function fields_among(key, fields)
  local found = {}
  for first = 1, redis.call('EXISTS', key) * #fields, MAX_VALUES do
    for index, value in ipairs(redis.call('HMGET', key, unpack(fields, first, math.min(first + MAX_VALUES - 1, #fields)))) do
      if value then found[fields[first + index - 1]] = value end
    end
  end
  return found
end

-- Returns the set of those lanes that have the key which `key_of` names. Usually none has it or all do, and one EXISTS
-- shows that. Otherwise we ask about each half, so that a few such lanes cost only a few calls.
local function lanes_with(key_of, lanes)
  local lane_keys, found = {}, {}
  for index = 1, #lanes do lane_keys[index] = key_of(lanes[index]) end
  local function count_among(first, last) return redis.call('EXISTS', unpack(lane_keys, first, last)) end
  local function search(first, last, count)
    if count > last - first then
      for index = first, last do found[lanes[index]] = true end
    elseif count > 0 then
      local middle = math.floor((first + last) / 2)
      local in_first_half = count_among(first, middle)
      search(first, middle, in_first_half)
      search(middle + 1, last, count - in_first_half)
    end
  end
  for first = 1, #lanes, MAX_VALUES do
    local last = math.min(first + MAX_VALUES - 1, #lanes)
    search(first, last, count_among(first, last))
  end
  return found
end

-- The lanes that are known to have no control hash, as most have none. Code that creates a control hash must remove its
-- lane from this table.
local has_no_control = {}
local function look_for_controls(lanes)
  local is_controlled = lanes_with(control_key, lanes)
  for index = 1, #lanes do has_no_control[lanes[index]] = not is_controlled[lanes[index]] end
end

local function has_control(lane) return not has_no_control[lane] and redis.call('EXISTS', control_key(lane)) == 1 end
