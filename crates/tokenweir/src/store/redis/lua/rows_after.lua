-- ARGV: the writer, the seq to start above, the limit. Returns counters and their records in turn.
local writer = ARGV[1]
local counters =
  redis.call('ZRANGEBYSCORE', counters_of .. writer, '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3])
local found = {}
for i, counter in ipairs(counters) do
  local record = redis.pcall('HGET', rows_of .. counter, writer)
  found[2 * i - 1], found[2 * i] = counter, type(record) == 'string' and record or ''
end
return found
