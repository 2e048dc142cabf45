-- Reads and writes tickets. A ticket is all that scripts know of a job:
-- `<id> <bytes> <attempts> <crashes> <refusals> <max_attempts> <since> <kind>`.
-- When stored outside its lane, it has ` <lane>` added and is called a held ticket. `ticket.rs` explains the fields.
local WITH_RESULT, WITH_CALLBACK, CALLBACK, PUSH, WEBHOOK, FORWARD = 'k', 'r', 'c', 'p', 'w', 'f'

local function is_of_channel(kind) return kind == PUSH or kind == WEBHOOK or kind == FORWARD end
-- Whether a job counts toward its lane's concurrency while it waits for a retry.
local function keeps_slot(kind) return kind == PUSH or kind == FORWARD end
local function has_history(kind) return kind ~= CALLBACK and kind ~= FORWARD end

local ID = '%x%x%x%x%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%-%x%x%x%x%x%x%x%x%x%x%x%x'
local SKIMMED = '^(' .. ID .. ') (%d+) (%d+) %d+ %d+ %d+ %d+ (%a) '
local TICKET = '^(' .. ID .. ') (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%a) ?(.*)$'

local function write_ticket(job)
  return string.format('%s %d %d %d %s %s %s %s',
    job.id, job.bytes, job.attempts, job.crashes, job.refusals, job.max_attempts, job.since, job.kind)
end

local function write_held(job) return write_ticket(job) .. ' ' .. job.lane end

-- A ticket that cannot be parsed still gets an id, so that its job ends as a dead letter and does not block its lane.
local function damaged_ticket(text)
  local id = string.match(text, '^' .. ID)
  id = id or string.gsub(redis.sha1hex(text), '^(........)(....)(....)(....)(............).*', '%1-%2-%3-%4-%5')
  return {
    id = id, bytes = 0, attempts = 0, crashes = 0, refusals = '0', max_attempts = '1', since = '0', kind = WITH_RESULT,
    lane = 'unknown', damaged = true,
  }
end

-- Parses a ticket into a table. Fields that are seldom needed are left as text, which saves converting them.
local function read_ticket(text)
  local id, bytes, attempts, crashes, refusals, max_attempts, since, kind, lane = string.match(text, TICKET)
  if not id then return damaged_ticket(text) end
  return {
    id = id, bytes = bytes + 0, attempts = attempts + 0, crashes = crashes + 0, refusals = refusals, max_attempts = max_attempts,
    since = since, kind = kind, lane = lane,
  }
end

-- Returns only what a claim needs from a held ticket, without building a table: the id, bytes, attempts and kind. The
-- id is nil if the ticket is damaged.
local function skim_ticket(held)
  local id, bytes, attempts, kind = string.match(held, SKIMMED)
  return id, id and bytes + 0, attempts, kind
end

local function owner_of(lane) return string.match(lane, '^[^/]*') end
local function channel_of(lane) return string.match(lane, '^[^/]*/channels/([%x-]+)') end

-- Returns false, and does nothing, if the result has expired or is damaged.
local function update_result(id, ...)
  return redis.pcall('HEXISTS', result_key(id), 'owner') == 1 and redis.call('HSET', result_key(id), ...)
end

-- Looks for a job's ticket in a list. With `lane`, only the front of the list is searched. Without it, the list is that
-- of the suspects, which is short and is searched to its end.
local function find_in(list, id, lane)
  local SEARCHED = 1000
  for _, ticket in ipairs(redis.call('LRANGE', list, 0, lane and SEARCHED - 1 or -1)) do
    if string.sub(ticket, 1, 36) == id then
      local job = read_ticket(ticket)
      job.lane, job.list, job.text = lane or job.lane, list, ticket
      return job
    end
  end
end
