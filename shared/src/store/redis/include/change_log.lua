-- Numbers the changes to a set of records that every process keeps a copy of, so that a process can read just the
-- changes that it lacks. `log` has the keys `version`, `changes` and `tombstones`.
local change_log = {}

change_log.CATALOG = { version = keys.catalog, changes = keys.catalog_changes, tombstones = keys.tombstones }
change_log.ACCOUNTS = { version = keys.accounts_version, changes = keys.account_changes, tombstones = keys.account_tombstones }

function change_log.note(log, name, is_removed)
  redis.call('HSETNX', log.version, 'generation', whole(now_us))
  redis.call('ZADD', log.changes, redis.call('HINCRBY', log.version, 'version', 1), name)
  redis.call(is_removed and 'SADD' or 'SREM', log.tombstones, name)
end

-- Deletes the tombstones (the records of deletions) once there are more than `max_kept`. A reader cannot catch up
-- without them, so a new generation makes it read everything again.
function change_log.tidy(log, has_no_records, max_kept)
  local MAX_TOMBSTONES = 1000
  if has_no_records then
    redis.call('DEL', log.version, log.changes, log.tombstones)
  elseif redis.call('SCARD', log.tombstones) > (max_kept or MAX_TOMBSTONES) then
    call_with(redis.call('SMEMBERS', log.tombstones), 'ZREM', log.changes)
    redis.call('DEL', log.tombstones)
    redis.call('HSET', log.version, 'generation', whole(now_us))
  end
end

-- Returns one page of the names that have changed since a version, the version that they lead to, and whether more
-- follow. If `since` is of an earlier generation, the page is the first of all names.
function change_log.page(log, since)
  local PAGE = 500
  local generation, changes = unpack(redis.call('HMGET', log.version, 'generation', 'version'))
  local reached, names = { generation = tonumber(generation) or 0, changes = tonumber(changes) or 0 }, {}
  local after = since.generation == reached.generation and since.changes or 0
  local found = redis.call('ZRANGE', log.changes, '(' .. whole(after), '+inf', 'BYSCORE', 'LIMIT', 0, PAGE, 'WITHSCORES')
  for index = 1, #found, 2 do names[#names + 1] = found[index] end
  if #names == PAGE then reached.changes = found[#found] + 0 end
  return names, reached, #names == PAGE
end
