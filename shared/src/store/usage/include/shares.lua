-- Shares Redis's memory: first between users, and then between the parts of each user. A part is a `lane`, or one of the
-- kinds of data that outlast their jobs: `responses`, `idempotency_keys` or `last_values`. Bytes of the part `user` are
-- checked against the user's share alone.
-- @include overflow/include/room.lua
-- @include queue/include/tallies.lua
-- @include usage/include/fair_share.lua
-- @include usage/include/ledger.lua
-- @include usage/include/memory.lua
-- @include usage/include/usage.lua

local shares = {} -- luacheck: ignore 241

do
  -- While this much is free, no user or part can be over its share, and nothing needs to be looked up.
  local AMPLE_FREE = 0.5
  -- Accepted work may always use this much in each part, or it could wait for ever for memory that others have taken.
  local ACCEPTED_WORK_MINIMUM = 1 / 64

  local all, free, byte_limits

  -- `limits` has the `max_bytes` of the users who have one. `sent_bytes` is the size of the work to decide about, which
  -- the memory reading includes already.
  function shares.start(limits, sent_bytes)
    local used, limit = memory_use()
    all, byte_limits = limit * INTAKE_SHARE, limits
    free = all - used + sent_bytes
  end

  function shares.has_started() return all ~= nil end

  function shares.is_ample(user, bytes) return free - bytes > all * AMPLE_FREE and not byte_limits[user] end

  define_on_first_use(shares, function()
    -- What this script has admitted and the ledger does not count yet, by user and by part.
    local admitted = {}
    -- What of that belongs to the piece of work that is being decided, and is taken back if that work is refused.
    local undecided, undecided_bytes = {}, 0

    -- The most that one part could hold if nothing else were stored.
    function shares.largest_part() return fair_share.room_of_part(0, 0, fair_share.room(0, all, all)) end

    local function held_by_part(part, name)
      if part == 'lane' then return ledger.of_lane('redis', name) end
      local held = ledger.of_user(name).redis
      return part == 'responses' and (held.results or 0) + (held.callbacks or 0) or held[part] or 0
    end

    local function note(name, bytes)
      count_in(admitted, name, bytes)
      count_in(undecided, name, bytes)
    end

    local function overflow_may_help(part, name, user, bytes)
      if part == 'responses' then return overflow_room.may_help(user, ledger.of_user(user).overflow.results or 0, bytes) end
      if part ~= 'lane' then return false end
      -- What stays in Redis for each job cannot move, so a lane that holds little more than that gains nothing.
      local staying = lane_counts.of(name).jobs * ledger.JOB_OVERHEAD_BYTES
      return ledger.of_lane('redis', name) >= 1.1 * staying and overflow_room.may_help(user, ledger.of_lane('overflow', name), bytes)
    end

    -- Whether the handlers are working off a backlog that has these bytes of the user's.
    local function handlers_may_help(user, bytes)
      local RECENT_TRIM_MS = 5000
      return (ledger.of_user(user).redis.events or 0) > bytes and usage_of('trimmed_at_ms') + RECENT_TRIM_MS > now_ms
    end

    -- `name` is a lane's name, or else the user's. Returns an `OverShare` if the bytes do not fit.
    function shares.refusal(part, name, bytes, is_accepted_work)
      local user = string.match(name, '^[^/]*')
      if shares.is_ample(user, bytes) then return nil end
      local user_held = ledger.total('redis', user) + (admitted[user] or 0)
      local part_held = held_by_part(part, name) + (admitted[part .. ' ' .. name] or 0)
      if is_accepted_work and part_held < math.min(all, byte_limits[user] or all) * ACCEPTED_WORK_MINIMUM then return nil end

      local stored = user_held + ledger.total('overflow', user)
      if stored + bytes > (byte_limits[user] or math.huge) then return { party = 'limit', name = user, held = stored } end
      local room = fair_share.room(user_held, free, all)
      if bytes < fair_share.room_of_part(part_held, user_held, room) then return nil end
      local refusal = {
        party = 'user', name = user, held = user_held, wanted = bytes,
        may_fit_soon = overflow_may_help(part, name, user, bytes) or handlers_may_help(user, bytes),
      }
      -- The refusal names whatever has most of the user's bytes, since freeing that is the remedy.
      local events = ledger.of_user(user).redis.events or 0
      if 2 * events > user_held then
        refusal.party, refusal.held = 'events', events
      elseif bytes < room and part_held > room or 2 * part_held > user_held then
        refusal.party, refusal.name, refusal.held = part, name, part_held
      end
      return refusal
    end

    -- Counts bytes that will be stored, so that the next decision sees them.
    function shares.admit(part, name, bytes)
      free, undecided_bytes = free - bytes, undecided_bytes + bytes
      note(string.match(name, '^[^/]*'), bytes)
      note(part .. ' ' .. name, bytes)
    end

    -- Admits the bytes if they fit, and otherwise returns an `OverShare`.
    function shares.try(part, name, bytes, is_accepted_work)
      local refusal = shares.refusal(part, name, bytes, is_accepted_work)
      if not refusal then shares.admit(part, name, bytes) end
      return refusal
    end

    -- Ends the decision about one piece of work. If it was refused, what was admitted for it no longer counts.
    function shares.conclude(is_refused)
      if is_refused then
        for name, bytes in pairs(undecided) do admitted[name] = admitted[name] - bytes end
        free = free + undecided_bytes
      end
      undecided, undecided_bytes = {}, 0
    end
  end)
end
