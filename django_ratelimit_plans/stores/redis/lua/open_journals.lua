-- The time, and then the id of each journal and when it was opened. It follows prelude.lua.
local found = call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
table.insert(found, 1, now)
return found
