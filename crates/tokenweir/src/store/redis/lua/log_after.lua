-- ARGV: the revision to start above. Returns heads and their data in turn.
local found = {}
for i, head in ipairs(redis.call('ZRANGEBYSCORE', log, '(' .. ARGV[1], '+inf')) do
  found[2 * i - 1], found[2 * i] = head, redis.call('HGET', log_data, head)
end
return found
