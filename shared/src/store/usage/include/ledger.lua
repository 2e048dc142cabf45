-- Counts the bytes that each user and each lane holds. Scripts count as they write, and call `ledger.write` at the end.
--
-- Bytes are in one of two places: `redis`, or `overflow` once they have moved to MongoDB. A user's bytes are counted by
-- kind, as `Kind` in `report.rs` lists them. A poll channel's events count as the lane `<the channel's lane>/events`.
-- @include usage/include/lane_counts.lua

local ledger = { JOB_OVERHEAD_BYTES = 250 }

do
  local users, changed_users = {}, {}
  local moved_by_lane, changed_lanes = {}, {}

  -- Returns a table from each place to a table from kind to bytes.
  function ledger.of_user(user)
    if not users[user] then
      local packed = redis.call('HGET', keys.user_bytes, user)
      users[user] = packed and cmsgpack.unpack(packed) or { redis = {}, overflow = {} }
    end
    return users[user]
  end

  function ledger.total(place, user)
    local total = 0
    for _, bytes in pairs(ledger.of_user(user)[place]) do total = total + bytes end
    return total
  end

  function ledger.add(place, user, kind, bytes)
    if bytes == 0 then return end
    local held = ledger.of_user(user)[place]
    local sum = (held[kind] or 0) + bytes
    held[kind], changed_users[user] = sum > 0 and sum or nil, true
  end

  function ledger.of_lane(place, lane)
    if place == 'redis' then return lane_counts.of(lane).bytes end
    moved_by_lane[lane] = moved_by_lane[lane] or (redis.call('HGET', keys.lane_overflow, lane) or 0) + 0
    return moved_by_lane[lane]
  end

  function ledger.add_to_lane(place, lane, bytes)
    local old = ledger.of_lane(place, lane)
    if old + bytes < 0 then bytes = -old end
    if bytes == 0 then return end
    local user, part = string.match(lane, '^([^/]*)/?([^/]*)')
    if place == 'redis' then
      lane_counts.change(lane).bytes = old + bytes
    else
      moved_by_lane[lane], changed_lanes[lane] = old + bytes, true
    end
    ledger.add(place, user, (part == 'channels' or part == 'callbacks') and part or 'jobs', bytes)
  end

  local has_overflow

  -- Whether any lane has bytes in MongoDB. If none has, scripts need not look at each job.
  function ledger.has_lane_overflow()
    if has_overflow == nil then has_overflow = redis.call('EXISTS', keys.lane_overflow) == 1 end
    return has_overflow
  end

  -- An empty lane starts again from zero, so that no error in its count lasts.
  function ledger.clear_lane(lane)
    ledger.add_to_lane('redis', lane, -math.huge)
    if ledger.has_lane_overflow() then ledger.add_to_lane('overflow', lane, -math.huge) end
  end

  local function write_changes(key, changed, value_of)
    if not next(changed) then return end
    local fields, emptied = {}, {}
    for name in pairs(changed) do
      local value = value_of(name)
      if value then fields[#fields + 1], fields[#fields + 2] = name, value else emptied[#emptied + 1] = name end
      changed[name] = nil
    end
    call_with(fields, 'HSET', key)
    call_with(emptied, 'HDEL', key)
  end

  function ledger.write()
    lane_counts.write()
    write_changes(keys.lane_overflow, changed_lanes, function(lane) return moved_by_lane[lane] > 0 and whole(moved_by_lane[lane]) end)
    write_changes(keys.user_bytes, changed_users, function(user)
      return (next(users[user].redis) or next(users[user].overflow)) and cmsgpack.pack(users[user])
    end)
  end
end
