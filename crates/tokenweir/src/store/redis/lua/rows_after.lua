-- ARGV: the writer, the seq to start above, how many rows to look at, then the rules to leave out.
-- Returns counters and their records in turn, and the last seq if there were that many.
local writer = ARGV[1]
local is_left_out = {}
for i = 4, #ARGV do
  is_left_out[ARGV[i]] = true
end

local by_seq = counters_of .. writer
local counters = redis.call('ZRANGEBYSCORE', by_seq, '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3])
local found = {}
for _, counter in ipairs(counters) do
  if not is_left_out[string.match(counter, '^[^:]*')] then
    local record = redis.pcall('HGET', rows_of .. counter, writer)
    found[#found + 1] = counter
    found[#found + 1] = type(record) == 'string' and record or ''
  end
end
local last = counters[tonumber(ARGV[3])]
return {found, last and tonumber(redis.call('ZSCORE', by_seq, last)) or false}
