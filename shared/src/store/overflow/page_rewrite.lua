-- Replaces a page of a poll channel with one that has fewer of its events, or with none. Until `is_written`, this only
-- notes the new document, so that it is deleted if the caller dies.
-- @include overflow/include/references.lua
-- @include topics/include/channels.lua
-- @include usage/include/ledger.lua

local ABANDONED_AFTER_MS = 10 * 60 * 1000

local id, old, document = request.channel, payloads[request.old], request.document
local new = document and '\255' .. document .. ' ' .. request.count
-- A copy of either call may arrive after the new page is in place. Its document must then stay.
if new and redis.call('SISMEMBER', pages_key(id), new) == 1 then return reply() end
if not request.is_written then
  redis.call('ZADD', keys.unreferenced, whole(now_ms + ABANDONED_AFTER_MS), document)
  return reply()
end

local may_be_deleted = new and (tonumber(redis.call('ZSCORE', keys.unreferenced, document)) or 0) <= now_ms
local index = not may_be_deleted and redis.call('LPOS', queue_key(id), old)
if not index then
  if new then redis.call('ZADD', keys.unreferenced, 0, document) end
  return reply()
end

local count, bytes = overflow.events_in(old)
if new then
  local kept_count, kept_bytes = overflow.events_in(new)
  count, bytes = count - kept_count, bytes - kept_bytes
  redis.call('LSET', queue_key(id), index, new)
  redis.call('SADD', pages_key(id), new)
  redis.call('ZREM', keys.unreferenced, document)
  count_usage('overflow', 1, overflow.bytes_of(new))
else
  redis.call('LREM', queue_key(id), 1, old)
end
redis.call('SREM', pages_key(id), old)
overflow.discard(old)
ledger.add_to_lane('overflow', redis.call('HGET', channel_key(id), 'lane') .. '/events', -bytes)
count_in_channel(id, -count, -bytes, 0)
write_channel_depths()
return reply()
