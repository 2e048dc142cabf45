-- Records changes to the catalog, which is the set of all channels and links.
-- @include redis/include/change_log.lua

-- A link's name in the catalog starts with a line break, which distinguishes it from a channel's name.
local function link_name(pair) return '\n' .. pair end

local function note_change(name, is_removed) change_log.note(change_log.CATALOG, name, is_removed) end

-- Returns whether there was such a link.
local function unlink(source, destination)
  local pair = source .. '\n' .. destination
  if redis.call('ZREM', keys.links, pair) == 0 then return false end
  redis.call('ZREM', keys.backlinks, destination .. '\n' .. source)
  redis.call('SREM', keys.best_effort_links, pair)
  redis.call('HDEL', keys.link_makers, pair)
  note_change(link_name(pair), true)
  return true
end

local function tidy_catalog() change_log.tidy(change_log.CATALOG, redis.call('EXISTS', keys.channels, keys.links) == 0) end
