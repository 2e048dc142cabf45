-- The jobs that a claim has taken so far.
-- @include events/include/log.lua
-- @include overflow/include/references.lua
-- @include queue/include/capacity.lua
-- @include queue/include/ticket.lua
-- @include usage/include/memory.lua
-- @include usage/include/shares.lua

local MAX_JOBS, MAX_BYTES = 256, 4 * 1024 * 1024

local tickets, lease_fields, claimed_bytes = {}, {}, 0

local function batch_is_full() return free_slots <= 0 or #tickets >= MAX_JOBS or claimed_bytes >= MAX_BYTES end

local used, limit
local function memory_share()
  if not used then used, limit = memory_use() end
  return used / limit
end

-- Near Redis's memory limit, a consumer runs only one job at a time from a lane whose jobs store a response. At the
-- limit it runs none.
local function redis_has_room(holding)
  return memory_share() < CROWDED_SHARE or memory_share() < 1 and holding.slots == 0
end

-- A job that stores a response waits while its owner's responses are over their share. Otherwise a few small jobs could
-- fill Redis.
local function may_store_response(lane, byte_limits)
  if not shares.has_started() then shares.start(byte_limits, 0) end
  return not shares.refusal('responses', owner_of(lane), 0, true)
end

-- Takes a job if the consumer and Redis have room for it, and returns whether it did. `holding` is what the consumer
-- holds of the job's lane, and `options` is the claim's request. The second result is true if the job must wait for
-- something that no wake-up announces.
local function take(ticket, lane, holding, options)
  local held = ticket .. ' ' .. lane
  local id, size, attempts, kind = skim_ticket(held)
  if not id then return take(write_ticket(damaged_ticket(ticket)), lane, holding, options) end
  -- A job that is larger than the consumer's budget must still be claimed, and must leave room for others.
  local bytes = 2 * size < all_bytes and size or math.floor(all_bytes / 2)
  if batch_is_full() or bytes > free_bytes or not within_lane_share(holding.bytes, free_bytes, all_bytes) then return false end
  local logs_events = has_handlers and has_history(kind)
  local stores_response = kind == WITH_RESULT or kind == WITH_CALLBACK
  if (logs_events or stores_response) and not redis_has_room(holding) then return false end
  if stores_response and not may_store_response(lane, options.byte_limits) then return false, true end
  if not options.reads_overflow and ledger.has_lane_overflow() and overflow.reference_at(job_key(id)) then return false, true end
  local count = #tickets + 1
  tickets[count], lease_fields[2 * count - 1], lease_fields[2 * count] = held, id, held
  holding.slots, holding.bytes = holding.slots + 1, holding.bytes + bytes
  free_slots, free_bytes, claimed_bytes = free_slots - 1, free_bytes - bytes, claimed_bytes + size
  if kind == WITH_RESULT then update_result(id, 'state', 'processing') end
  if logs_events then add_event(id, size, attempts + 1, options.processing_event) end
  return true
end
