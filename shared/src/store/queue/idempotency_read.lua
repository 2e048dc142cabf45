-- Reads the id that an idempotency key was first answered with.
-- @include queue/include/idempotency.lua

return reply({ id = string.match(first_use(request.key) or '', '^%S+ (.*)$') })
