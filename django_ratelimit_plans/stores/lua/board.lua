-- Notes that end by themselves. ARGV: the frozen time (or 0), then either how many notes to list,
-- or the board's size, a note and its life in milliseconds.
local key, now, grace = KEYS[1], tonumber(ARGV[1]), 3600000
if now == 0 then
  local time = redis.call('TIME')
  now, grace = time[1] * 1000 + math.floor(time[2] / 1000), 0
end
if not ARGV[3] then
  return redis.call('ZREVRANGEBYSCORE', key, '+inf', now + 1, 'LIMIT', 0, ARGV[2])
end

redis.call('ZADD', key, now + ARGV[4], ARGV[3])
redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
redis.call('ZREMRANGEBYRANK', key, 0, -1 - ARGV[2])
redis.call('PEXPIRE', key, math.max(redis.call('PTTL', key), ARGV[4] + grace))
