-- Counts a bounded number of dead letters by their error and lane, newest first.
-- @include queue/include/ticket.lua

local MAX_EXAMINED = 2000

local index_key = request.owner and key_for.owner_dead(request.owner) or keys.dead
local before = '(' .. whole(request.before_us)
local found = redis.call('ZRANGE', index_key, before, 0, 'BYSCORE', 'REV', 'LIMIT', 0, MAX_EXAMINED, 'WITHSCORES')

local causes, by_name = {}, {}
for index = 1, #found, 2 do
  local ticket, cause = unpack(redis.call('HMGET', letter_key(found[index]), 'ticket', 'error'))
  local lane = read_ticket(ticket or found[index]).lane
  local name = lane .. '\n' .. (cause or '')
  if not by_name[name] then
    by_name[name] = { error = cause or '', lane = lane, count = 0, latest = found[index + 1] + 0 }
    causes[#causes + 1] = by_name[name]
  end
  by_name[name].count = by_name[name].count + 1
end
return reply({ causes = causes, reached_us = #found == 2 * MAX_EXAMINED and found[#found] + 0 or nil })
