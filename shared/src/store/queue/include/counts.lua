-- Updates per-lane counts and looks up lanes' keys for a whole batch at once, to save Redis calls.

local function count_in(counts, name, count) counts[name] = (counts[name] or 0) + (count or 1) end

local function names_in(counts)
  local names = {}
  for name in pairs(counts) do names[#names + 1] = name end
  return names
end

-- Adds counts to a hash, or subtracts them if `sign` is -1, in a few calls however many lanes there are. Returns the
-- lanes whose count has reached zero.
local function add_counts(key, counts, sign)
  local lanes, sums, emptied = names_in(counts), {}, {}
  for first = 1, #lanes, MAX_VALUES do
    for index, old in ipairs(redis.call('HMGET', key, unpack(lanes, first, math.min(first + MAX_VALUES - 1, #lanes)))) do
      local lane = lanes[first + index - 1]
      local sum = (old or 0) + sign * counts[lane]
      if sum > 0 then sums[#sums + 1], sums[#sums + 2] = lane, whole(sum) else emptied[#emptied + 1] = lane end
    end
  end
  call_with(sums, 'HSET', key)
  call_with(emptied, 'HDEL', key)
  return emptied
end

-- Returns a table of those of the named fields that a hash has, with their values.
local function fields_among(key, names)
  local found = {}
  for first = 1, redis.call('EXISTS', key) * #names, MAX_VALUES do
    for index, value in ipairs(redis.call('HMGET', key, unpack(names, first, math.min(first + MAX_VALUES - 1, #names)))) do
      found[names[first + index - 1]] = value or nil
    end
  end
  return found
end

-- Returns true if a single EXISTS shows that none of these lanes has the key that `key_of` names. With too many lanes
-- for one call, it returns false.
local function none_has(key_of, lanes)
  local lane_keys = {}
  for index, lane in ipairs(lanes) do lane_keys[index] = key_of(lane) end
  return #lanes > 0 and #lanes < MAX_VALUES and redis.call('EXISTS', unpack(lane_keys)) == 0
end

-- The lanes that are known to have no control hash. Most lanes have none, and one call can show that for a whole batch.
-- Code that creates a control hash must remove its lane from this table.
local has_no_control = {}
local function look_for_controls(lanes)
  if none_has(control_key, lanes) then
    for _, lane in ipairs(lanes) do has_no_control[lane] = true end
  end
end

local function has_control(lane) return not has_no_control[lane] and redis.call('EXISTS', control_key(lane)) == 1 end
