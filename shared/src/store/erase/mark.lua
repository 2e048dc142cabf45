-- Replaces the records of ended jobs with a marker, which makes handlers skip their events.
-- @include overflow/include/references.lua

for _, id in ipairs(request.ids) do
  local key = key_for.ended(id)
  local reference = overflow.reference_at(key)
  if reference then overflow.discard(reference) end
  redis.call('SET', key, request.marker, 'XX')
end
return reply()
