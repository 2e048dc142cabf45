-- Reads what the caller lacks of the users: the listeners' lists if they differ, and one page of changed accounts.
-- @include redis/include/change_log.lua

local fingerprints = redis.call('HKEYS', keys.user_lists)
table.sort(fingerprints)
local lists_version = table.concat(fingerprints, ' ')

local changed, reached, has_more = change_log.page(change_log.ACCOUNTS, request.accounts_since)
local accounts = {}
for index, name in ipairs(changed) do accounts[index] = { name = name, record = attach(redis.call('HGET', keys.accounts, name)) } end

return reply({
  lists_version = lists_version,
  lists = lists_version ~= request.known_lists_version and attach_all(redis.call('HVALS', keys.user_lists)) or nil,
  accounts = accounts,
  accounts_reached = reached,
  has_more = has_more,
})
