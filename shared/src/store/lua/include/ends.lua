-- The counts that change when a job ends, however it does.
local ends_by_lane, ends_by_way, ended, ended_bytes, freed = {}, {}, 0, 0, {}

-- `way` is `delivered`, `cancelled` or `failed`. A dead letter keeps its record.
local function end_job(job, way)
  count_in(ends_by_way, way)
  count_in(ends_by_lane, job.lane)
  ended, ended_bytes = ended + 1, ended_bytes + job.bytes
  if way ~= 'failed' then freed[#freed + 1] = job.id end
  if is_of_channel(job.kind) then count_channel_job(job.lane, -1, -job.bytes) end
  if job.kind == FORWARD then redis.call('SREM', keys.published, job.id) end
end

-- Writes the events too, since records are freed behind them.
local function write_ends()
  for lane, count in pairs(ends_by_lane) do
    if redis.call('HINCRBY', keys.depths, lane, -count) <= 0 then
      redis.call('HDEL', keys.depths, lane)
      if redis.call('EXISTS', control_key(lane)) == 1 and not channel_of(lane) then
        redis.call('ZADD', keys.idle, whole(now_ms), lane)
      end
    end
  end
  for way, count in pairs(ends_by_way) do redis.call('HINCRBY', keys.totals, way, count) end
  count_usage('jobs', -ended, -ended_bytes)
  write_depths()
  write_events()
  free_records(freed)
end
