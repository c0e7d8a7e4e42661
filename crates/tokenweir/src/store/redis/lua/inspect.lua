-- Returns the stored version, if any, and the keys that hold the wrong type of value.
local kinds = {
  [writers] = 'hash', [marks] = 'hash', [log_data] = 'hash',
  [row_expiry] = 'zset', [writer_expiry] = 'zset', [mark_expiry] = 'zset', [log] = 'zset',
}
local misfits = {}
for key, kind in pairs(kinds) do
  local found = redis.call('TYPE', key).ok
  if found ~= kind and found ~= 'none' then
    misfits[#misfits + 1] = key
  end
end
return {redis.call('GET', KEYS[1]), misfits}
