-- Reads the channels and links that have changed since a version of the catalog.
-- @include redis/include/change_log.lua

local changed, reached, has_more = change_log.page(change_log.CATALOG, request.since)

local channels, links = {}, {}
for _, name in ipairs(changed) do
  local source, destination = string.match(name, '^\n(.-)\n(.*)$')
  if source then
    local pair = source .. '\n' .. destination
    links[#links + 1] = {
      source = source,
      destination = destination,
      exists = redis.call('ZSCORE', keys.links, pair) ~= false,
      is_best_effort = redis.call('SISMEMBER', keys.best_effort_links, pair) == 1,
      maker = redis.call('HGET', keys.link_makers, pair) or nil,
    }
  else
    channels[#channels + 1] = { name = name, record = attach(redis.call('HGET', keys.channels, name)) }
  end
end

return reply({ reached = reached, has_more = has_more, channels = channels, links = links })
