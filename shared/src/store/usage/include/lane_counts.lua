-- Keeps all of a lane's counts in one stored value, so that a batch reads each of its lanes once and writes it once.
--
-- The counts are `jobs`, the lane's unfinished jobs; `bytes`, what they take in Redis; and `busy`, those of them that
-- are leased, are suspects, or are a push channel's jobs between retries. A named lane or a channel's lane also has
-- `origin`, the `<user>/<origin>` of its latest job.
local lane_counts = {} -- luacheck: ignore 241

do
  -- The padding makes a value long enough that Redis stores the hash as a hash table, rather than as a listpack that it
  -- must search.
  local LAYOUT, PADDING = '>dddsc0', '                                        '
  local known, changed = {}, {}

  -- Decodes a stored value, or gives the counts of an empty lane if there is none.
  function lane_counts.decode(stored)
    if not stored then return { jobs = 0, bytes = 0, busy = 0, origin = false } end
    local jobs, bytes, busy, origin = struct.unpack('>ddds', stored)
    return { jobs = jobs, bytes = bytes, busy = busy, origin = origin ~= '' and origin }
  end

  -- Reads many lanes in one call, which saves `lane_counts.of` a call for each.
  function lane_counts.load(lanes)
    for first = 1, #lanes, MAX_VALUES do
      local values = redis.call('HMGET', keys.lane_counts, unpack(lanes, first, math.min(first + MAX_VALUES - 1, #lanes)))
      for index = 1, #values do
        local lane = lanes[first + index - 1]
        known[lane] = known[lane] or lane_counts.decode(values[index])
      end
    end
  end

  function lane_counts.of(lane)
    if not known[lane] then known[lane] = lane_counts.decode(redis.call('HGET', keys.lane_counts, lane)) end
    return known[lane]
  end

  -- Returns the counts for the caller to change. `lane_counts.write` stores them, and so does `ledger.write`.
  function lane_counts.change(lane)
    local counts = known[lane] or lane_counts.of(lane)
    changed[lane] = counts
    return counts
  end

  function lane_counts.write()
    if not next(changed) then return end
    local fields, count, emptied = {}, 0, {}
    for lane, counts in pairs(changed) do
      if counts.jobs + counts.bytes + counts.busy > 0 then
        count = count + 2
        fields[count - 1], fields[count] = lane, struct.pack(LAYOUT, counts.jobs, counts.bytes, counts.busy, counts.origin or '', PADDING)
      else
        emptied[#emptied + 1] = lane
      end
    end
    changed = {}
    call_with(fields, 'HSET', keys.lane_counts)
    call_with(emptied, 'HDEL', keys.lane_counts)
  end
end
