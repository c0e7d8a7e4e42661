-- One rate limit in Redis. ARGV: microseconds between requests, and those that a burst may borrow.
local time = redis.call("TIME")
local now = time[1] * 1000000 + time[2]
local due = math.max(tonumber(redis.call("GET", KEYS[1])) or now, now) + ARGV[1]
if due - now > tonumber(ARGV[2]) then
  return redis.error_reply("refused")
end
redis.call("SET", KEYS[1], due, "EX", 60)
return 1
