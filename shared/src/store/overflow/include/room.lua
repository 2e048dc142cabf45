-- Shares `--max-overflow` as Redis's memory is shared. The consumer that moves bytes says in `overflow_room` what the
-- budget is, for as long as it can reach MongoDB.
-- @include usage/include/fair_share.lua
-- @include usage/include/ledger.lua
-- @include usage/include/usage.lua

local overflow_room = {} -- luacheck: ignore 241

define_on_first_use(overflow_room, function()
  local room

  local function read_room()
    if not room then
      local fields = redis.call('HMGET', keys.overflow_room, 'until_ms', 'budget', 'elsewhere', 'can_move')
      local all = (tonumber(fields[1]) or 0) > now_ms and fields[2] + 0 or 0
      room = { all = all, free = all - (fields[3] or 0) - usage_of('overflow_bytes'), can_move = fields[4] == '1' }
    end
    return room
  end

  -- How many more bytes a part of a user's data may move. `part_held` is how many of its bytes have moved already.
  function overflow_room.of_part(user, part_held)
    local user_held = ledger.total('overflow', user)
    return fair_share.room_of_part(part_held, user_held, fair_share.room(user_held, read_room().free, read_room().all))
  end

  -- Whether a part that is short of room in Redis can expect these bytes to be moved within moments.
  function overflow_room.may_help(user, part_held, bytes)
    return read_room().can_move and overflow_room.of_part(user, part_held) > bytes
  end
end)
