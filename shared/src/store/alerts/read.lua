-- Reads the conditions that have an alert, and the channels that are disabled.
return reply({ conditions = redis.call('SMEMBERS', keys.alerting), disabled_channels = redis.call('SMEMBERS', keys.disabled) })
