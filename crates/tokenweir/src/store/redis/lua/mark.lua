-- ARGV: the id. Returns its value, or nil.
return redis.call('HGET', marks, ARGV[1])
