-- Comes before each call; see receipts.rs. KEYS[3] holds the number of the caller's last receipt.
-- The last two of ARGV are taken off it: the highest receipt that the caller has, and the key's life.
local function take_receipt()
  local life = table.remove(ARGV)
  local highest = tonumber(table.remove(ARGV))
  if (tonumber(redis.call('GET', KEYS[3])) or 0) < highest then
    return -1
  end
  -- A server that is full refuses this, and must still be read and cleared.
  local receipt = redis.pcall('INCR', KEYS[3])
  if type(receipt) ~= 'number' then
    return 0
  end
  redis.call('EXPIRE', KEYS[3], life)
  return receipt
end

-- The usual ACL categories lack TIME, so from Redis 7 on the receipt's expiry tells the time.
local function time_ms()
  local expires_at = redis.pcall('PEXPIRETIME', KEYS[3])
  if type(expires_at) == 'number' and expires_at > 0 then
    return expires_at - redis.call('PTTL', KEYS[3])
  end
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
