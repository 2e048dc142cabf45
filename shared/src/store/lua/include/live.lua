-- What live subscribers are sent: for each message the lengths of its topic, note and record, then those three.
-- An empty record is a signal: with a note, a stream starts here; without, the resource was deleted.
local live_parts = {}
local is_watched = redis.call('PUBSUB', 'NUMSUB', prefix .. 'live')[2] > 0

local function add_live(topic, note, record)
  if not is_watched then return end
  local count = #live_parts
  live_parts[count + 1] = struct.pack('>I2I2I4', #topic, #note, #record)
  live_parts[count + 2], live_parts[count + 3], live_parts[count + 4] = topic, note, record
end

local function write_live()
  if #live_parts > 0 then hint('live', table.concat(live_parts)) end
end
