-- Tries on one key every command that the store uses, and returns the name and the error of each that fails.
-- Each group leaves the key deleted for the next. docs/redis.md lists the same commands.
local key, failed = KEYS[1], {}
for _, command in ipairs({
  {'TIME'}, {'SCAN', 0, 'COUNT', 1},
  {'LPUSH', key, 1, 2, 3}, {'LLEN', key}, {'LINDEX', key, 0}, {'LRANGE', key, 0, 0}, {'LSET', key, 0, 3},
  {'LTRIM', key, 0, 2}, {'LREM', key, 1, 2}, {'LPOP', key}, {'RPOP', key},
  {'ZADD', key, 1, 1}, {'ZRANGE', key, 0, 0}, {'ZREVRANGEBYSCORE', key, 1, 1}, {'ZREM', key, 1},
  {'ZREMRANGEBYSCORE', key, 1, 1}, {'ZREMRANGEBYRANK', key, 0, 0},
  {'HINCRBY', key, 1, 1}, {'HGETALL', key}, {'UNLINK', key},
  {'SET', key, 1, 'PX', 1000}, {'MGET', key}, {'EXPIRE', key, 1}, {'PEXPIRE', key, 1000}, {'PTTL', key},
  {'DEL', key},
}) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then failed[#failed + 1] = {command[1], reply.err} end
end
return failed
