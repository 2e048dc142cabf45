-- Goes through a page of the partition's keys for what ended jobs have left: results, and records that events refer to.
-- @include queue/include/preview.lua

local PAGE = 500

local cursor, names = unpack(redis.call('SCAN', request.cursor, 'MATCH', prefix .. '[er]*:*', 'COUNT', PAGE))
local results, records = {}, {}
for _, key in ipairs(names) do
  local kind, id = string.match(key, '^(%a+):(.*)$', #prefix + 1)
  if kind == 'result' then
    local owner, labels = unpack(redis.call('HMGET', key, 'owner', 'about'))
    results[#results + 1] = { id = id, owner = owner or '', labels = attach(labels or '') }
  elseif kind == 'ended' then
    records[#records + 1] = { id = id, preview = attach((preview(key, request.preview_bytes))) }
  end
end
return reply({ cursor = cursor, results = results, records = records })
