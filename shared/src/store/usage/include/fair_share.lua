-- The rule by which users, and a user's origins or lanes, share anything that can run out. A party may take more while
--
--     held < SHARE_FACTOR * free * free / all
--
-- So one party alone gets 84% of the whole. The more a party holds, the more it must leave free, and what is free
-- shrinks only slowly as further parties take all that they may. `runtime/share.rs` has the same rule.
local fair_share = {} -- luacheck: ignore 241

-- Returns how much more a party may take. This solves the rule for the amount at which both sides are equal.
function fair_share.room(held, free, all)
  local SHARE_FACTOR = 32
  if free <= 0 then return 0 end
  local left_free = ((all * all + 4 * SHARE_FACTOR * (held + free) * all) ^ 0.5 - all) / (2 * SHARE_FACTOR)
  return free > left_free and free - left_free or 0
end

-- Returns how much more one of a user's parts may take, such as a lane. The parts share what their user holds and may
-- still take, so a part that is full leaves room for the user's other parts.
function fair_share.room_of_part(part_held, user_held, user_room)
  return fair_share.room(part_held, user_room, user_held + user_room)
end
