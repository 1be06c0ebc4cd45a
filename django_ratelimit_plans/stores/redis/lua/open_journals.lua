-- Returns the time, and then the id of each journal and when it was opened. This file follows prelude.lua.
local found = call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
-- The time goes as text. A server with a later Lua, such as Dragonfly, would not round a float to an integer.
table.insert(found, 1, string.format('%.0f', now))
return found
