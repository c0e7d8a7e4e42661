-- Returns writers and their records in turn, the log's head or nil, and the time.
local head = redis.call('ZRANGE', log, -1, -1)[1] or false
return {redis.call('HGETALL', writers), head, time_ms()}
