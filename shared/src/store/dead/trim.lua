-- Removes dead letters that are past their lifetime. While the total is over the byte budget, it also removes the oldest
-- letters of the user who has the most.
-- @include dead/include/remove_letter.lua
-- @include events/include/log.lua
-- @include names/include/names.lua
-- @include overflow/include/room.lua
-- @include usage/include/memory.lua
-- @include usage/include/usage.lua

local MAX_LETTERS = 500
-- Dead letters may take only this share of Redis's memory, so that they never make a small Redis refuse new jobs.
local MAX_MEMORY_SHARE = 0.25

if usage_of('dead_bytes') == 0 then return reply({ dropped = 0, has_more = false, bytes_left = 0 }) end

local expired_before = now_us - request.ttl_ms * 1000
local _, limit = memory_use()
local budget = math.min(request.budget_bytes, limit * MAX_MEMORY_SHARE)
budget = math.max(budget - request.other_partitions_bytes, budget / request.partitions)

-- No index sorts users by their letters. The user who has the most is found among the owners of a few random letters.
local function largest_owner()
  local SAMPLE = 16
  local largest, largest_bytes = '', -1
  for _, id in ipairs(redis.call('ZRANDMEMBER', keys.dead, SAMPLE)) do
    local owner = owner_of(read_ticket(redis.call('HGET', letter_key(id), 'ticket') or id).lane)
    local held = ledger.of_user(owner).redis
    local bytes = (held.dead_letters or 0) + (held.failed_responses or 0)
    if bytes > largest_bytes then largest, largest_bytes = owner, bytes end
  end
  return largest
end

local ids = redis.call('ZRANGE', keys.dead, '-inf', whole(expired_before), 'BYSCORE', 'LIMIT', 0, MAX_LETTERS)
for _, id in ipairs(ids) do remove_letter(id) end

-- Letters are not dropped while their bytes are about to move to MongoDB. A letter that has moved takes under this much.
local MOVED_LETTER_BYTES = 1000
local function is_about_to_move(owner)
  local held = ledger.of_user(owner)
  return (held.redis.dead_letters or 0) > MOVED_LETTER_BYTES * redis.call('ZCARD', key_for.owner_dead(owner))
    and overflow_room.may_help(owner, held.overflow.dead_letters or 0, held.redis.dead_letters)
end

local LETTERS_PER_SAMPLE = 20
local dropped, owner = 0, nil
while #ids < MAX_LETTERS and usage_of('dead_bytes') > budget do
  if dropped % LETTERS_PER_SAMPLE == 0 then
    owner = largest_owner()
    if is_about_to_move(owner) then break end
  end
  local id = redis.call('ZRANGE', key_for.owner_dead(owner), 0, 0)[1] or redis.call('ZRANGE', keys.dead, 0, 0)[1]
  if not id then break end
  remove_letter(id)
  ids[#ids + 1], dropped = id, dropped + 1
end

local has_more = #ids == MAX_LETTERS
free_records(ids, removed_bytes)
names.release(ids)
ledger.write()
if dropped > 0 then redis.call('HINCRBY', keys.usage, 'dead_dropped', dropped) end
return reply({ dropped = dropped, has_more = has_more, bytes_left = usage_of('dead_bytes') })
