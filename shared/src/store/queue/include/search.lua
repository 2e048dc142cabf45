-- Rules out the jobs that cannot match a search, so that a page is not spent on them. The caller decodes the records of
-- the others, and checks them exactly.
-- @include queue/include/preview.lua

-- `search` is a `ScriptSearch`. `error` is that of the job's last attempt, if it has one.
local function may_match(search, id, error)
  local FIELDS_ONLY = 6
  if not search then return true end
  if search.id_prefix and string.sub(id, 1, #search.id_prefix) ~= search.id_prefix then return false end
  if search.statuses then
    local status, is_wanted = tonumber(string.match(error or '', '^Not relayed request (%d+)$')) or 0, false
    for _, range in ipairs(search.statuses) do is_wanted = is_wanted or status >= range[1] and status <= range[2] end
    if not is_wanted then return false end
  end
  local fields = #search.texts > 0 and preview(job_key(id), FIELDS_ONLY)
  -- A record that has moved to MongoDB may have any text.
  if not fields or string.byte(fields) == 255 then return true end
  fields = string.lower(fields)
  for _, text in ipairs(search.texts) do
    if not string.find(fields, text, 1, true) then return false end
  end
  return true
end
