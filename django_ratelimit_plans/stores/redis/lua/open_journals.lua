-- Returns the time, and then the id of each journal and when it was opened. This file follows prelude.lua.
local found = call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
table.insert(found, 1, now)
return found
