-- Puts a settled job that has not ended back to wait: for a retry, after a postponement, or in a suspended lane.
-- @include lanes/include/lanes.lua
-- @include queue/include/ticket.lua
-- @include topics/include/channels.lua

local has_set_retry_timer = false

local function note_waiting(job)
  if job.kind ~= WITH_RESULT then return end
  update_result(job.id, 'state', job.attempts > 0 and 'retrying' or 'pending', 'attempts', job.attempts)
end

-- Puts a job first in its lane. Held-back jobs are claimed before the rest, so if there are any, it goes before them.
local function put_in_front(job)
  local has_held_back = redis.call('EXISTS', held_back_key(job.lane)) == 1
  redis.call('LPUSH', (has_held_back and held_back_key or lane_key)(job.lane), write_ticket(job))
end

local function suspend(job)
  redis.call('SADD', keys.suspended, job.lane)
  redis.call('HSET', control_key(job.lane), 'is_suspended', 1)
  put_in_front(job)
  note_waiting(job)
end

local function try_again(job, wait_ms)
  -- If the job's channel has been deleted meanwhile, the job is due at once, so that a consumer cancels it.
  local due_us = now_us + (has_lost_channel(job.lane) and 0 or wait_ms * 1000)
  local control = redis.call('HMGET', control_key(job.lane), 'is_ordered', 'held_until', 'pinned_limit')
  -- A lane that has just become ordered may still have several jobs in flight. The lane can wait for the retry of only
  -- one of them, and the others get timers.
  if control[1] == '1' and (control[3] or '1') == '1' and (tonumber(control[2]) or 0) <= now_us then
    -- The job keeps its place, and the whole lane waits with it.
    put_in_front(job)
    redis.call('HSET', control_key(job.lane), 'held_until', whole(due_us), 'held_for', job.id)
  else
    set_timer(job, due_us)
    -- A push channel's job keeps its slot in the lane. Otherwise a channel whose webhook is down would move its whole
    -- backlog to the timers, where `drop_oldest` cannot reach it.
    job.stays_busy, has_set_retry_timer = keeps_slot(job.kind), true
  end
  note_waiting(job)
end
