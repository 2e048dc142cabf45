-- Looks through a bounded number of dead letters, from one time of death toward another, for those that match.
-- @include queue/include/preview.lua
-- @include queue/include/search.lua
-- @include queue/include/ticket.lua
-- @include usage/include/usage.lua

local MAX_EXAMINED = 2000

local index_key = request.owner and key_for.owner_dead(request.owner) or keys.dead
local examined = (request.topic or request.lane or request.error or request.search) and MAX_EXAMINED or request.max_letters
local range = { 'ZRANGE', index_key, whole(request.from_us), whole(request.to_us), 'BYSCORE', 'LIMIT', 0, examined + 1, 'WITHSCORES' }
if request.from_us > request.to_us then range[#range + 1] = 'REV' end
local found = redis.call(unpack(range))

local function matches(wanted, value) return not wanted or wanted == value end

local letters, bytes, count = {}, 0, 0
while count < math.min(examined, #found / 2) and #letters < request.max_letters and bytes < request.max_bytes do
  count = count + 1
  local id = found[2 * count - 1]
  local ticket, outcome, topic, cause = unpack(redis.call('HMGET', letter_key(id), 'ticket', 'outcome', 'topic', 'error'))
  local job = read_ticket(ticket or id)
  local is_match = matches(request.topic, topic) and matches(request.lane, job.lane) and matches(request.error, cause)
  if is_match and may_match(request.search, id, cause) then
    local record, size = preview(job_key(id), request.preview_bytes)
    bytes = bytes + size
    letters[#letters + 1] = {
      died_us = found[2 * count] + 0, ticket = write_held(job), outcome = attach(outcome or ''), preview = attach(record),
    }
  end
end
return reply({
  letters = letters,
  reached_us = count < #found / 2 and found[2 * count] + 0 or nil,
  total = redis.call('ZCARD', index_key),
  dropped = usage_of('dead_dropped'),
})
