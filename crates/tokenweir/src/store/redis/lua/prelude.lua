-- Starts every script. KEYS[1] is the version key, and the other keys share its hash tag.
local prefix = string.sub(KEYS[1], 1, -#'version' - 1)

-- A sorted set: "<writer> <counter>" by expiry.
local row_expiry = prefix .. 'row_expiry'
-- A hash from writer to "<beat> <expires_at> <data>", and a sorted set of its fields by expiry.
local writers, writer_expiry = prefix .. 'writers', prefix .. 'writer_expiry'
-- A hash from id to value, and a sorted set of its fields by expiry.
local marks, mark_expiry = prefix .. 'marks', prefix .. 'mark_expiry'
-- A sorted set of "<revision> <lineage>" by revision, and a hash from those to data.
local log, log_data = prefix .. 'log', prefix .. 'log_data'
-- Before a counter, names a hash from writer to "<seq> <expires_at> <data>".
local rows_of = prefix .. 'rows:'
-- Before a writer, names a sorted set of its counters by seq.
local counters_of = prefix .. 'counters:'

-- Lua cannot unpack more than a few thousand values at once.
local function call_with(command, key, values)
  for first = 1, #values, 2000 do
    redis.call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

local function leading_number(record)
  return type(record) == 'string' and tonumber(string.match(record, '^%d+') or '')
end
