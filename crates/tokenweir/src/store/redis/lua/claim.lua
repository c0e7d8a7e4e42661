-- ARGV: an id, a value and an expiry for each mark. Returns the values now stored.
local values, by_expiry = {}, {}
for i = 1, #ARGV, 3 do
  local id, value = ARGV[i], ARGV[i + 1]
  if redis.call('HSETNX', marks, id, value) == 1 then
    local n = #by_expiry
    by_expiry[n + 1], by_expiry[n + 2] = ARGV[i + 2], id
  else
    value = redis.call('HGET', marks, id)
  end
  values[#values + 1] = value
end
call_with('ZADD', mark_expiry, by_expiry)
return values
