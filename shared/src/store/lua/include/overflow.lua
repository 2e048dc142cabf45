-- Makes room in a channel that drops its oldest. What is leased or in flight stays, and so does the newest event.

local function drop_event(channel)
  local returned = redis.call('ZPOPMIN', returned_key(channel.id))[1]
  if returned then
    local bytes = redis.call('HSTRLEN', leased_key(channel.id), returned) - NUMBER_WIDTH
    redis.call('HDEL', leased_key(channel.id), returned)
    return bytes
  end
  return redis.call('LLEN', queue_key(channel.id)) > 1 and #redis.call('LPOP', queue_key(channel.id))
end

local function drop_job(channel, dropped_jobs, cancelled_change)
  if redis.call('LLEN', lane_key(channel.lane)) <= 1 then return false end
  local job = read_ticket(redis.call('LPOP', lane_key(channel.lane)))
  if has_history(job.kind) then add_event(job.id, job.attempts, cancelled_change) end
  if job.kind == FORWARD then redis.call('SREM', keys.published, job.id) end
  count_usage('jobs', -1, -job.bytes)
  dropped_jobs[#dropped_jobs + 1] = job.id
  return job.bytes
end

local function drop_oldest(channel, is_over, dropped_jobs, cancelled_change)
  -- A channel that was made much smaller shrinks over several calls.
  local MOST_DROPPED = 5000
  local dropped = 0
  if not channel.lane and is_over(channel, channel.depth, channel.bytes) then return_expired(channel.id) end
  while dropped < MOST_DROPPED and is_over(channel, channel.depth, channel.bytes) do
    local bytes
    if channel.lane then bytes = drop_job(channel, dropped_jobs, cancelled_change) else bytes = drop_event(channel) end
    if not bytes then break end
    channel.depth, channel.bytes, dropped = channel.depth - 1, channel.bytes - bytes, dropped + 1
    count_in_channel(channel.id, -1, -bytes)
  end
  if dropped > 0 then redis.call('HINCRBY', channel_key(channel.id), 'dropped', dropped) end
end
