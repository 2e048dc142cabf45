-- Shares a consumer's slots, and its memory for requests: first between users, then between a user's origins, and then
-- between lanes. A group is a user, named `<user>`, or one of a user's origins, named `<user>/<origin>`.
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua
-- @include usage/include/fair_share.lua
-- @include usage/include/lane_counts.lua

local all_slots, free_slots, all_bytes, free_bytes, held_by_lane, max_in_flight
local held_by_group = {}

local function holding_in(holdings, name)
  local holding = holdings[name]
  if not holding then
    holding = { slots = 0, bytes = 0 }
    holdings[name] = holding
  end
  return holding
end

local function add_to(holding, slots, bytes) holding.slots, holding.bytes = holding.slots + slots, holding.bytes + bytes end

-- `capacity` is the consumer's `Capacity`. `user_limits` has the most jobs that each limited user may have in flight.
local function read_capacity(capacity, user_limits)
  all_slots, all_bytes, held_by_lane, max_in_flight = capacity.total.slots, capacity.total.bytes, capacity.held_by_lane, user_limits
  free_slots, free_bytes = math.max(all_slots - capacity.held.slots, 0), math.max(all_bytes - capacity.held.bytes, 0)
  for lane, held in pairs(held_by_lane) do
    add_to(holding_in(held_by_group, owner_of(lane)), held.slots, held.bytes)
    add_to(holding_in(held_by_group, held.origin or lane), held.slots, held.bytes)
  end
end

-- An origin's default lane has the origin's name. A lane that sends to no origin counts as an origin of its own.
local function origin_of(lane) return lane_counts.of(lane).origin or lane end

-- Each user's jobs under the leases of this partition. They are counted only when a user with a limit has work.
local leased_by_user

local function room_under_limit(user, held_slots)
  if not max_in_flight[user] then return math.huge end
  if not leased_by_user then
    leased_by_user = {}
    for _, token in ipairs(redis.call('ZRANGE', keys.leases, 0, -1)) do
      for _, held in ipairs(redis.call('HVALS', lease_key(token))) do count_in(leased_by_user, string.match(held, ' ([^ /]*)/') or '') end
    end
  end
  -- The consumer may hold further jobs of this user, from other partitions.
  return max_in_flight[user] - math.max(leased_by_user[user] or 0, held_slots)
end

-- Returns how many more slots and bytes a group may take, and the group that sets that bound if there is no room.
local function room_of_group(user, group)
  local held = holding_in(held_by_group, user)
  local slots, bytes = fair_share.room(held.slots, free_slots, all_slots), fair_share.room(held.bytes, free_bytes, all_bytes)
  local allowed = room_under_limit(user, held.slots)
  if slots == 0 or bytes == 0 or allowed <= 0 then return 0, 0, user end
  if group ~= user then
    local part = holding_in(held_by_group, group)
    slots, bytes = fair_share.room_of_part(part.slots, held.slots, slots), fair_share.room_of_part(part.bytes, held.bytes, bytes)
    if slots == 0 or bytes == 0 then return 0, 0, group end
  end
  return slots < allowed and math.ceil(slots) or allowed, bytes
end

-- Whether a lane that holds `held` of a consumer's capacity may take more. One lane gets up to half of an idle
-- consumer, and its share shrinks as less is free.
local function within_lane_share(held, free, all) return free > 0 and held * all < 2 * free * free end

-- Returns how many of the `wanted` slots are within the share of a lane that has `held` of them.
local function slots_for(held, wanted)
  if within_lane_share(held + wanted - 1, free_slots - wanted + 1, all_slots) then return wanted end
  local low, high = 0, wanted
  while low < high do
    local slots = math.ceil((low + high) / 2)
    if within_lane_share(held + slots - 1, free_slots - slots + 1, all_slots) then low = slots else high = slots - 1 end
  end
  return low
end

-- Counts jobs that this claim has taken from a lane toward the lane's user and origin.
local function count_for_groups(user, origin, slots, bytes)
  add_to(holding_in(held_by_group, user), slots, bytes)
  add_to(holding_in(held_by_group, origin), slots, bytes)
  if leased_by_user then count_in(leased_by_user, user, slots) end
end
