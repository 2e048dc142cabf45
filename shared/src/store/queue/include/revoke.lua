-- Takes jobs back from a lease, and returns them to their lanes. Those that were cancelled in flight end here.
-- @include events/include/log.lua
-- @include lanes/include/lanes.lua
-- @include queue/include/cancelling.lua
-- @include queue/include/ends.lua
-- @include queue/include/tallies.lua
-- @include queue/include/ticket.lua

-- Ends a lease whose jobs were not settled, and returns how many it held. No attempt is used up. `crash_event` is nil
-- if the consumer handed the jobs back itself. Call `write_ends` afterwards.
local function revoke_lease(token, crash_event)
  local tickets, jobs, released = redis.call('HVALS', lease_key(token)), {}, {}
  for _, held in ipairs(tickets) do
    local job = read_ticket(held)
    if crash_event then
      job.crashes = job.crashes + 1
      add_event(job.id, job.bytes, job.attempts + 1, crash_event)
    end
    if job.kind == WITH_RESULT then update_result(job.id, 'state', job.attempts > 0 and 'retrying' or 'pending') end
    local cancellation = cancelling.mark_of(job.id)
    if cancellation then cancelling.end_job(job, cancellation) else jobs[#jobs + 1] = job end
    -- A suspect stays busy, so that an ordered lane waits for it.
    if cancellation or job.crashes < SUSPECT_CRASHES then count_in(released, job.lane) end
  end
  return_to_lanes(jobs)
  release_lanes(released)
  redis.call('DEL', lease_key(token))
  redis.call('ZREM', keys.leases, token)
  return #tickets
end
