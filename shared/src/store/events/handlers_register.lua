-- Gives new handlers a cursor at the end of the log. A handler that was retired comes back only when a process starts
-- with it, and not when a running process reconnects.
-- @include events/include/log.lua

for _, handler in ipairs(request.handlers) do
  local name = handler.name
  if request.is_starting then redis.call('SREM', keys.retired, name) end
  local is_retired = redis.call('SISMEMBER', keys.retired, name) == 1
  local is_new = not is_retired and redis.call('HSETNX', keys.cursors, name, whole(log_end())) == 1
  if is_new or request.is_starting and request.runs_them then
    redis.call('HSET', key_for.handler(name), 'max_backlog', handler.max_backlog and whole(handler.max_backlog) or '')
  end
end
return reply()
