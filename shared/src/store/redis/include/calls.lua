-- Helpers for every script: the clock, formatting integers, calling commands with many values, and defining
-- functions late.

-- Formats an integer. Lua would print a large number in exponent form, which Redis does not accept as an integer.
-- Formatting is slow, and a batch has the same few numbers again and again, so the results are kept.
local whole
do
  local texts = {}
  function whole(number)
    local text = texts[number]
    if not text then
      text = string.format('%d', number)
      texts[number] = text
    end
    return text
  end
end

local now_us, now_ms
do
  local clock = redis.call('TIME')
  now_us = clock[1] * 1000000 + clock[2]
  now_ms = math.floor(now_us / 1000)
end

-- How many values go in one call, since `unpack` fails at 8,000. The number is even, so that pairs stay together.
local MAX_VALUES = 2000

-- Calls a command with any number of values, and not at all if there are none.
local function call_with(values, command, key)
  local count = #values
  for first = 1, count, MAX_VALUES do
    local last = count - first < MAX_VALUES and count or first + MAX_VALUES - 1
    if key then
      redis.call(command, key, unpack(values, first, last))
    else
      redis.call(command, unpack(values, first, last))
    end
  end
end

-- Adds a value to the list `lists[name]`, which is made on first use.
local function append(lists, name, value)
  local list = lists[name]
  if list then list[#list + 1] = value else lists[name] = { value } end
end

-- Has `define` add its functions to a table only when a missing one is first asked for. Defining a function takes time in
-- every call, and most calls need none of these.
local function define_on_first_use(functions, define)
  setmetatable(functions, {
    __index = function(_, name)
      setmetatable(functions, nil)
      define()
      return functions[name]
    end,
  })
end
