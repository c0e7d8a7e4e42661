-- ARGV: the first revision to keep.
local heads = redis.call('ZRANGEBYSCORE', log, '-inf', '(' .. ARGV[1])
call_with('ZREM', log, heads)
call_with('HDEL', log_data, heads)
