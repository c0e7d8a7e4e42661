-- ARGV: the time, the limit. Returns 1 if more may be left.
local more = 0

local function take_expired(index)
  local members = redis.call('ZRANGEBYSCORE', index, '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
  call_with('ZREM', index, members)
  if #members == tonumber(ARGV[2]) then
    more = 1
  end
  return members
end

for _, row in ipairs(take_expired(row_expiry)) do
  local writer, counter = string.match(row, '^(%d+) (.*)$')
  if writer then
    redis.pcall('HDEL', rows_of .. counter, writer)
    redis.call('ZREM', counters_of .. writer, counter)
  end
end
call_with('HDEL', writers, take_expired(writer_expiry))
call_with('HDEL', marks, take_expired(mark_expiry))
return more
