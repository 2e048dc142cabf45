-- Queues dead letters again, each under its own id and with all its retries.
-- @include dead/include/remove_letter.lua
-- @include events/include/log.lua
-- @include lanes/include/lanes.lua
-- @include queue/include/new_jobs.lua
-- @include queue/include/ticket.lua
-- @include topics/include/channels.lua
-- @include usage/include/usage.lua

local replayed = 0
for _, fields in ipairs(request.jobs) do
  local again = read_new_job(fields, payloads)
  local job = remove_letter(again.id)
  if job then
    job.attempts, job.crashes, job.refusals, job.since = 0, 0, 0, whole(now_ms / 1000)
    if again.lane_limits then apply_lane_limits(job.lane, again.lane_limits, 'HSETNX') end
    if again.result_labels then results.start(again, true) end
    push_to_lanes('RPUSH', { [job.lane] = { write_ticket(job) } })
    count_usage('jobs', 1, job.bytes - job.moved_bytes)
    count_new_jobs(job.lane, 1, job.bytes - job.moved_bytes, again.origin)
    if job.moved_bytes > 0 then ledger.add_to_lane('overflow', job.lane, job.moved_bytes) end
    count_channel_job(job.lane, 1, job.bytes)
    if has_history(job.kind) then add_event(job.id, job.bytes, 0, payloads[request.pending_event]) end
    replayed = replayed + 1
  end
end
write_channel_depths()
ledger.write()
write_events()
return reply({ replayed = replayed })
