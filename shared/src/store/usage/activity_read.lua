-- Reads the minutes that `activity_note.lua` has stored.
local fields, minutes = redis.call('HGETALL', keys.activity), {}
for index = 1, #fields, 2 do minutes[#minutes + 1] = { number = fields[index] + 0, minute = cmsgpack.unpack(fields[index + 1]) } end
return reply({ now = math.floor(now_ms / 60000), minutes = minutes })
