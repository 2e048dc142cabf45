-- Removes the oldest dead letters: those past their lifetime, and more while all are over their byte budget.
-- Arguments: lifetime in ms, budget in bytes.
-- Returns: how many the budget pushed out, and whether there may be more to remove.
local MOST_LETTERS = 500
-- Dead letters must not be what stops intake on a small Redis.
local MOST_MEMORY_SHARE = 0.25

local expired_before, budget = now_us - next_number() * 1000, next_number()
local bytes = usage_of('dead_bytes')
if bytes == 0 then return { 0, 0 } end
local _, limit = memory_use()
budget = math.min(budget, limit * MOST_MEMORY_SHARE)

local ids, removed, removed_bytes, dropped = {}, 0, 0, 0
while removed < MOST_LETTERS do
  local id, died = unpack(redis.call('ZRANGE', keys.dead, 0, 0, 'WITHSCORES'))
  if not id then break end
  if tonumber(died) > expired_before then
    if bytes - removed_bytes <= budget then break end
    dropped = dropped + 1
  end
  local letter = redis.call('HMGET', letter_key(id), 'ticket', 'bytes')
  redis.call('ZREM', owner_dead_key(owner_of(read_ticket(letter[1] or id).lane)), id)
  redis.call('ZREM', keys.dead, id)
  redis.call('DEL', letter_key(id))
  ids[#ids + 1] = id
  removed, removed_bytes = removed + 1, removed_bytes + (tonumber(letter[2]) or 0)
end

free_records(ids)
count_usage('dead', -removed, -removed_bytes)
if dropped > 0 then redis.call('HINCRBY', keys.usage, 'dead_dropped', dropped) end
return { dropped, removed == MOST_LETTERS and 1 or 0 }
