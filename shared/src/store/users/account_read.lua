-- Reads one account.
return reply({ record = attach(redis.call('HGET', keys.accounts, request.name)) })
