-- Deletes the tombstones, which have the names of deleted users and channels.
-- @include redis/include/change_log.lua

change_log.tidy(change_log.ACCOUNTS, false, 0)
change_log.tidy(change_log.CATALOG, false, 0)
return reply()
