-- A short list of what has changed, newest first. ARGV is the newest entry that the caller has seen, an
-- entry to add, and when to add it: "always" or "if-empty". The list is never left empty, so a worker that
-- cannot find its last entry knows that Redis was flushed. Returns the entries up to and including that one.
local key, seen = KEYS[1], ARGV[1]
local newest = redis.call('LINDEX', key, 0)
if ARGV[3] == 'always' or not newest then
  redis.call('LPUSH', key, ARGV[2])
  redis.call('LTRIM', key, 0, 999)
  newest = ARGV[2]
end
redis.call('EXPIRE', key, 3600)
if newest == seen or seen == '' then return {newest} end

local unseen = {}
for index, entry in ipairs(redis.call('LRANGE', key, 0, -1)) do
  unseen[index] = entry
  if entry == seen then break end
end
return unseen
