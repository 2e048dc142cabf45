-- Finds where an unfinished job is. Nothing keeps that by id, so that relaying pays nothing for this.

-- Returns `leased`, `timed`, `listed` or `deep`, and the job. One that is deep in its lane has never been tried, so its
-- first ticket, which the caller gives, still describes it.
local function locate(id, first_held)
  local held = redis.call('HGET', keys.timed, id)
  if held then return 'timed', read_ticket(held) end
  for _, token in ipairs(redis.call('ZRANGE', keys.leases, 0, -1)) do
    held = redis.call('HGET', lease_key(token), id)
    if held then return 'leased', read_ticket(held) end
  end
  local first = read_ticket(first_held)
  local job = find_in(lane_key(first.lane), id, first.lane) or find_in(held_back_key(first.lane), id, first.lane)
    or find_in(keys.suspects, id)
  first.bytes = redis.call('STRLEN', job_key(id))
  return job and 'listed' or 'deep', job or first
end

local function is_unfinished(id) return redis.call('EXISTS', job_key(id)) - redis.call('EXISTS', letter_key(id)) == 1 end
