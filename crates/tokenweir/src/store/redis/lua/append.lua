-- ARGV: the revision, the entry's head, its data. Returns 1 if it was added.
if redis.call('ZCOUNT', log, ARGV[1], '+inf') > 0 then
  return 0
end
redis.call('HSET', log_data, ARGV[2], ARGV[3])
redis.call('ZADD', log, ARGV[1], ARGV[2])
return 1
