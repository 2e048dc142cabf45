-- Ends the leases of events. They are removed, also if their lease has run out; or they go back at once.
-- Arguments: channel id, `remove` or `return`, event ids.
-- Returns how many of them the channel had handed out, or nothing if there is no such channel.
local id, removes = next_argument(), next_argument() == 'remove'
if redis.call('EXISTS', channel_key(id)) == 0 then return false end
local found, is_seen, bytes = {}, {}, 0
while has_arguments() do
  local event = next_argument()
  local size = not is_seen[event] and redis.call('HSTRLEN', leased_key(id), event) or 0
  if size > 0 then is_seen[event], found[#found + 1], bytes = true, event, bytes + size - NUMBER_WIDTH end
end
if #found == 0 then return 0 end

if removes then
  call_with(found, 'ZREM', due_key(id))
  call_with(found, 'ZREM', returned_key(id))
  call_with(found, 'HDEL', leased_key(id))
  count_in_channel(id, -#found, -bytes)
  write_depths()
else
  for _, event in ipairs(found) do redis.call('ZADD', due_key(id), 'XX', 0, event) end
end
-- An ordered channel can go on once no lease is open.
local is_free = not removes or redis.call('EXISTS', due_key(id)) == 0
if is_free then hint('news', id) end
return #found
