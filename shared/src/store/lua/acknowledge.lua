-- Ends the leases of events. They are removed, also if their lease has run out; or they go back at once.
-- Arguments: channel id, `remove` or `return`, event ids.
-- Returns how many of them the channel had handed out, or nothing if there is no such channel.
local id, removes = next_argument(), next_argument() == 'remove'
if redis.call('EXISTS', channel_key(id)) == 0 then return false end
local leased, found, is_seen, bytes = leased_key(id), {}, {}, 0
for index = 3, #ARGV do
  local event = ARGV[index]
  local size = not is_seen[event] and redis.call('HSTRLEN', leased, event) or 0
  if size > 0 then is_seen[event], found[#found + 1], bytes = true, event, bytes + size - NUMBER_WIDTH end
end
if #found == 0 then return 0 end

if removes then
  if #found == redis.call('HLEN', leased) then
    redis.call('DEL', due_key(id), returned_key(id), leased)
  else
    call_with(found, 'ZREM', due_key(id))
    if redis.call('EXISTS', returned_key(id)) == 1 then call_with(found, 'ZREM', returned_key(id)) end
    call_with(found, 'HDEL', leased)
  end
  count_in_channel(id, -#found, -bytes)
  write_depths()
else
  for _, event in ipairs(found) do redis.call('ZADD', due_key(id), 'XX', 0, event) end
end
-- An ordered channel can go on once no lease is open.
local is_free = not removes or redis.call('EXISTS', due_key(id)) == 0
if is_free then hint('news', id) end
return #found
