-- A counting script is this file, the files in algorithms/ that its call needs, and then batch.lua.
-- Every number is an integer below 2^53. Numbers are stored packed, as Lua's text keeps only 14 digits.

local SLIDING_WINDOW, FIXED_WINDOW, SLIDING_LOG, TOKEN_BUCKET = 1, 2, 3, 4
local LEAKY_BUCKET, QUOTA, CONCURRENCY, LOCKOUT = 5, 6, 7, 8
local CONSUME, CONSUME_SHADOW, PEEK, FORCE, REFUND = 1, 2, 3, 4, 5
local CLEAR, SETTLE, FAIL, FORGIVE, RESTART = 6, 7, 8, 9, 10
local MAX_VALUE = 1e14
local STATE = '<I6I6I6I6' -- a stored counter: its expiry, and three numbers that are the algorithm's own

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local min, max, fmod = math.min, math.max, math.fmod

-- A fake clock does not move Redis's own, so under one, keys are kept for an extra hour.
local arguments = ARGV[1]
local now, position = unpack_from('<d', arguments)
local grace = 3600000
if now == 0 then
  local time = call('TIME')
  local thousandths = time[2] / 1000
  now, grace = time[1] * 1000 + thousandths - thousandths % 1, 0
end

-- Each algorithm returns used, wait and reset, then the time at which the new state expires and that state
-- (nothing, to delete the counter).
-- They set any other field of a CounterResult on `op`.
-- Those that have options read them from the arguments at `op.options`.
local algorithms = {}
local add_to_journal -- journal.lua sets it, in the scripts that have one

local function clamp(used)
  return used < 0 and 0 or used > MAX_VALUE and MAX_VALUE or used
end

-- The quotient and remainder of a * b / c, exact even where a * b is past 2^53.
local function scale(a, b, c)
  local product = a * b
  if product == 0 then return 0, 0 end
  if product < 9e15 then
    local rest = fmod(product, c)
    return (product - rest) / c, rest
  end
  local odd = fmod(b, 2)
  local half, half_rest = scale(a, (b - odd) / 2, c)
  local sum = 2 * half_rest + odd * a
  local rest = fmod(sum, c)
  return 2 * half + (sum - rest) / c, rest
end
