-- Stores topics' last values. Some resources, such as Beacon's frames, are written far too often to save each write. So
-- from its fifth write within a second, a resource's value changes in memory only, and `resources/save.lua` writes the
-- latest value to disk a moment later.
-- @include resources/include/tree.lua
-- @include topics/include/value_owners.lua
-- @include usage/include/shares.lua

local last_values = {} -- luacheck: ignore 241

do
  local QUIET_WRITES, WINDOW_MS = 4, 1000
  -- While a resource's four recorded writes are all this recent, it is clearly hot, and a further write is not recorded.
  local SURE_WINDOW_MS = 750
  -- Four times of this width are long enough that Redis stores `recent_writes` as a hash table, rather than as a listpack
  -- that it must search.
  local TIME_WIDTH = 17
  -- A value that is replaced may grow by this much whatever its owner's share, so that topics in use go on working.
  local SMALL_GROWTH_BYTES = 1024

  -- Times are padded with zeros and the oldest comes first, so comparing the whole text compares the oldest time.
  local function time_text(ms) return string.format('%017d', ms) end
  local written_now, hot_since, sure_since = time_text(now_ms), time_text(now_ms - WINDOW_MS), time_text(now_ms - SURE_WINDOW_MS)

  local has_tree = redis.call('EXISTS', keys.nodes) == 1
  local node_kinds, records, recent_writes, noted_writes = {}, {}, {}, {}
  -- The publisher of each value that is to be saved.
  local savers = {}

  -- Loads the recent writes of many topics in one call. Only resources have them, so their kind needs no lookup.
  function last_values.look_for_recent_writes(topics)
    for index, times in ipairs(redis.call('HMGET', keys.recent_writes, unpack(topics))) do
      local topic = topics[index]
      if times then recent_writes[topic], node_kinds[topic] = times, WRITTEN end
    end
  end

  function last_values.is_resource(topic)
    if has_tree and node_kinds[topic] == nil then node_kinds[topic] = redis.call('HGET', keys.nodes, topic) end
    return is_resource(node_kinds[topic])
  end

  -- Records a write, and returns whether the resource is hot: written too often for this write to be saved at once.
  local function is_hot(topic)
    local times = noted_writes[topic] or recent_writes[topic] or redis.call('HGET', keys.recent_writes, topic)
      or string.rep('0', QUIET_WRITES * TIME_WIDTH)
    if times > sure_since then return true end
    noted_writes[topic] = string.sub(times, TIME_WIDTH + 1) .. written_now
    return times > hot_since
  end

  -- Returns a refusal if the value is new or larger, and there is no room for that. A value that grows a little may use
  -- its owner's whole share, so that the topics in use go on while the share for last values is full.
  function last_values.refusal(topic, record, owner)
    if shares.is_ample(owner, #record) then return nil end
    local old_bytes = records[topic] and #records[topic] or redis.call('HSTRLEN', keys.last_values, topic)
    if #record <= old_bytes then return nil end
    local is_small_growth = old_bytes > 0 and #record <= old_bytes + SMALL_GROWTH_BYTES
    local added = is_small_growth and #record - old_bytes or value_owners.bytes_of(topic, record) - old_bytes
    local over_share = shares.try(is_small_growth and 'user' or 'last_values', owner, added)
    return over_share and { kind = 'over_share', share = over_share }
  end

  function last_values.set(topic, record, owner)
    local is_of_resource = last_values.is_resource(topic)
    records[topic] = record
    if node_kinds[topic] == BLANK then
      redis.call('HSET', keys.nodes, topic, WRITTEN)
      node_kinds[topic] = WRITTEN
    end
    if not (is_of_resource and is_hot(topic)) then savers[topic] = owner end
  end

  -- Returns whether any values were saved to disk, and whether any were written to memory only.
  function last_values.write()
    local saved, saved_topics, entries, unsaved, unsaved_names, times = {}, {}, {}, {}, {}, {}
    for topic, record in pairs(records) do
      if savers[topic] then
        saved[#saved + 1], saved[#saved + 2], saved_topics[#saved_topics + 1] = topic, record, topic
        entries[#entries + 1], entries[#entries + 2] = '0', topic
      else
        unsaved[#unsaved + 1], unsaved[#unsaved + 2] = topic, record
        unsaved_names[#unsaved_names + 1] = topic
      end
    end
    for topic, packed in pairs(noted_writes) do times[#times + 1], times[#times + 2] = topic, packed end
    call_with(saved, 'HSET', keys.last_values)
    call_with(entries, 'ZADD', keys.topics)
    value_owners.update(saved_topics, function(topic)
      return whole(value_owners.bytes_of(topic, records[topic])) .. ' ' .. savers[topic]
    end)
    if #times + #unsaved > 0 then
      in_memory_only(function()
        call_with(times, 'HSET', keys.recent_writes)
        call_with(unsaved, 'HSET', keys.last_values)
        call_with(unsaved_names, 'SADD', keys.unsaved)
      end)
    end
    return #saved > 0, #unsaved > 0
  end
end
