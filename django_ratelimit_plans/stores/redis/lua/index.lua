-- An index whose entries expire: a sorted set, scored by expiry. ARGV is the fake time (or 0), and then
-- either how many entries to list, or the index's size, an entry to add and its lifetime in milliseconds.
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
