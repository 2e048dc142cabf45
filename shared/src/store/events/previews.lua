-- Reads the start of the records of some jobs that events refer to.
-- @include queue/include/preview.lua

local previews = {}
for index, id in ipairs(request.ids) do
  local record = preview(key_for.ended(id), request.preview_bytes)
  previews[index] = record ~= '' and record or preview(job_key(id), request.preview_bytes)
end
return reply({ previews = attach_all(previews) })
