-- Deletes the result of a job that has ended.
-- @include names/include/names.lua
-- @include queue/include/results.lua
-- @include usage/include/ledger.lua

-- Only a result whose job has ended has a deadline. A replay may have started the job again since the caller looked.
if not redis.call('ZSCORE', keys.expiries, expiry.name_of(result_key(request.id))) then
  return reply({ is_gone = redis.call('EXISTS', result_key(request.id)) == 0 })
end
results.delete(request.id)
names.release({ request.id })
ledger.write()
return reply({ is_gone = true })
