-- Reads a page of dead letters, newest first.
-- Arguments: an owner or nothing for all, the upper bound of the time of death, most letters, most bytes, bytes
--   of each body.
-- Returns: for each letter its time of death, held ticket, outcome and preview; whether more follow; how many
--   there are; how many the byte budget has pushed out.
local owner, before = next_argument(), next_argument()
local most, most_bytes, body_bytes = next_number(), next_number(), next_number()
local index_key = owner == '' and keys.dead or owner_dead_key(owner)
local found = redis.call('ZRANGE', index_key, before, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, most + 1, 'WITHSCORES')

local letters, bytes = {}, 0
while #letters < math.min(most, #found / 2) and bytes < most_bytes do
  local id, died = found[2 * #letters + 1], found[2 * #letters + 2]
  local letter = redis.call('HMGET', letter_key(id), 'ticket', 'outcome')
  local record = preview(id, body_bytes)
  letters[#letters + 1] = { whole(died), write_held(read_ticket(letter[1] or id)), letter[2] or '', record }
  bytes = bytes + #record
end
return { letters, #letters < #found / 2 and 1 or 0, redis.call('ZCARD', index_key), usage_of('dead_dropped') }
