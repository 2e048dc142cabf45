-- Reading arguments, the clock, and commands with many values.
local argument_index = 0

local function next_argument()
  argument_index = argument_index + 1
  return ARGV[argument_index]
end

local function next_number() return tonumber(next_argument()) end
local function has_arguments() return argument_index < #ARGV end

-- Lua would print a large number in exponent form.
local function whole(number) return string.format('%d', number) end

local clock = redis.call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now_ms = math.floor(now_us / 1000)

-- `unpack` fails at 8,000 values. The step is even, so pairs stay together.
local function call_with(values, command, key)
  for first = 1, #values, 2000 do
    local last = math.min(first + 1999, #values)
    if key then
      redis.call(command, key, unpack(values, first, last))
    else
      redis.call(command, unpack(values, first, last))
    end
  end
end

local function append(lists, name, value)
  local list = lists[name]
  if list then list[#list + 1] = value else lists[name] = { value } end
end
