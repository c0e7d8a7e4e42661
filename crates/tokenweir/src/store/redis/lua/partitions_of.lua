-- ARGV: the rule, a cursor, about how many keys to look at. Returns the next cursor and partitions.
-- In a cluster, a script scans the node that has the store's slot.
local start = rows_of .. ARGV[1] .. ':'
local step = redis.call('SCAN', ARGV[2], 'MATCH', start .. '*', 'COUNT', ARGV[3])
local found = {}
for i, key in ipairs(step[2]) do
  found[i] = string.sub(key, #start + 1)
end
return {step[1], found}
