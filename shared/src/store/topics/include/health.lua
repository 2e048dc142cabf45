-- Records how each channel's deliveries went, and disables a webhook channel whose endpoint is gone.
-- @include queue/include/ticket.lua

local channel_health = {}

do
  local MAX_FAILING_MS = 5 * 24 * 3600 * 1000

  local by_lane = {}

  -- Notes an attempt. `failure` is its error, if it failed.
  function channel_health.note(job, failure, is_gone)
    local seen = by_lane[job.lane] or { may_disable = job.kind == WEBHOOK }
    seen.has_succeeded, seen.is_gone = seen.has_succeeded or not failure, seen.is_gone or is_gone
    seen.last_error, by_lane[job.lane] = failure or seen.last_error, seen
  end

  -- A disabled channel is one that is paused in its owner's name, so resuming it is the same as after any pause.
  local function disable(lane, key, reason)
    redis.call('HSETNX', key, 'disabled', reason)
    redis.call('HSET', control_key(lane), 'owner_paused', 1)
    redis.call('SADD', keys.disabled, channel_of(lane))
    redis.call('SADD', keys.administered, lane)
    redis.call('ZADD', keys.set_by_owners, 0, lane)
  end

  local function write(lane, key, seen)
    local since, previous = unpack(redis.call('HMGET', key, 'failing_since_ms', 'last_error_ms'))
    if seen.last_error then redis.call('HSET', key, 'last_error', seen.last_error, 'last_error_ms', whole(now_ms)) end
    if seen.has_succeeded then
      redis.call('HSET', key, 'last_success_ms', whole(now_ms), 'failing_since_ms', 0)
    else
      -- A long time with no attempt says nothing about the endpoint, so the five days then start again.
      if (tonumber(since) or 0) == 0 or now_ms - (previous or now_ms) >= MAX_FAILING_MS then
        redis.call('HSET', key, 'failing_since_ms', whole(now_ms))
      elseif seen.may_disable and now_ms - since >= MAX_FAILING_MS then
        disable(lane, key, 'every delivery has failed for five days')
      end
    end
    if seen.is_gone then disable(lane, key, 'the endpoint answered 410 Gone') end
  end

  function channel_health.write()
    for lane, seen in pairs(by_lane) do
      local key = channel_key(channel_of(lane) or '')
      if redis.call('EXISTS', key) == 1 then write(lane, key, seen) end
    end
  end
end
