-- Does what `enqueue.lua` does, for a batch in which some jobs or schedules have names. Each replaces what had its name.
-- This is a script of its own, because Redis defines all of a script's functions on every call, and most batches need
-- none of those that cancel jobs.
-- @include names/include/names.lua
-- @include names/include/replace.lua
-- @include queue/include/accept.lua
-- @include queue/include/cancel.lua
-- @include queue/include/cancelling.lua
-- @include redis/include/repeats.lua
-- @include schedules/include/schedules.lua
-- @include usage/include/ledger.lua

local batch = request.enqueue
local earlier = earlier_reply(batch.batch)
if earlier then return reply(earlier) end

-- A schedule that is declared again keeps its id, so that it also keeps its runs and its pause.
local declared = {}
for _, name in ipairs(request.names) do
  local job = batch.jobs[name.index + 1]
  if name.timing then
    local old = declared[name.field] or names.entry_of(name.field) or { id = string.sub(job.ticket, 1, 36) }
    job.ticket, job.has_same_timing = old.id .. string.sub(job.ticket, 37), old.timing == name.timing
    declared[name.field] = { id = old.id, timing = job.has_same_timing and name.timing }
  end
end

local fields = accept(batch, payloads)
if fields.is_full then return reply(fields) end

local cancellation = cancelling.read(request.cancellation, payloads)

-- Returns whether the job has replaced another.
local function give_name(job, name)
  local old, has_replaced = names.entry_of(name.field), true
  if not old or old.id ~= job.id then
    has_replaced = old and replace_holder(name.field, old, cancellation) or false
    names.count_bytes(name.field, 1)
  end
  local entry = { id = job.id, version = math.max(name.version or 0, old and old.version or 0), timing = name.timing }
  entry.ticket = not name.timing and job.ticket .. ' ' .. job.lane or nil
  redis.call('HSET', keys.names, name.field, cmsgpack.pack(entry))
  redis.call('HSET', keys.names_by_id, job.id, name.field)
  if name.is_paused then schedules.pause(job.id) end
  if name.version then redis.call('ZADD', keys.unconfirmed_names, whole(now_ms), whole(name.version) .. ' ' .. name.field) end
  return has_replaced
end

for _, name in ipairs(request.names) do
  local job = batch.jobs[name.index + 1]
  if job.is_stored then fields.notes[#fields.notes + 1] = { index = name.index, id = job.id, has_replaced = give_name(job, name) } end
end
write_cancelled_jobs()
ledger.write()
return reply(remember_reply(batch.batch, fields))
