-- Ends jobs as cancelled. A job in flight is only marked, and is cancelled when it would otherwise wait again.
--
-- A `cancellation` is a table with the `event` to log and the `result_ttl_ms` of the job's result.
-- @include events/include/log.lua
-- @include queue/include/ends.lua
-- @include queue/include/results.lua
-- @include queue/include/ticket.lua

local cancelling = {} -- luacheck: ignore 241

-- Makes a `cancellation` from a request's `CancellationFields`, whose payloads are in `sent`.
function cancelling.read(fields, sent) return { event = sent[fields.event], result_ttl_ms = fields.result_ttl_ms } end

-- Returns false if the job was already marked.
function cancelling.mark(id, cancellation)
  return redis.call('HSETNX', keys.cancelling, id, cmsgpack.pack(cancellation)) == 1
end

-- Returns the `cancellation` that the job is marked with, if any.
function cancelling.mark_of(id)
  local packed = redis.call('HGET', keys.cancelling, id)
  return packed and cmsgpack.unpack(packed)
end

-- The caller takes the job's ticket out of its place, and calls `write_ends` afterwards.
function cancelling.end_job(job, cancellation)
  if job.kind == WITH_RESULT then
    results.finish(job, 'cancelled', nil, cancellation.result_ttl_ms)
    ended_results[#ended_results + 1] = job.id
  end
  if has_history(job.kind) then add_event(job.id, job.bytes, job.attempts, cancellation.event) end
  end_job(job, 'cancelled')
end
