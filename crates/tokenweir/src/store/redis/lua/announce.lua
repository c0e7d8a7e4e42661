-- ARGV: the writer, its expiry, its record. Returns the beat that was stored before, or nil.
local before = leading_number(redis.call('HGET', writers, ARGV[1]))
if leading_number(ARGV[3]) > (before or -1) then
  redis.call('HSET', writers, ARGV[1], ARGV[3])
  redis.call('ZADD', writer_expiry, ARGV[2], ARGV[1])
end
return before
