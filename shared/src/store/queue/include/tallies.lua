-- Adds up numbers by name, so that a batch makes one write for each name.

local function count_in(counts, name, count) counts[name] = (counts[name] or 0) + (count or 1) end

local function names_in(counts)
  local found, count = {}, 0
  for name in pairs(counts) do
    count = count + 1
    found[count] = name
  end
  return found
end
