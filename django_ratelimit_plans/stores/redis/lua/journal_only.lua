-- Adds to a journal without counting. Cluster needs this, because there the journal is in another slot than
-- the counters. After the time and the journal's id, ARGV has pairs of a note and an amount.
for index = 3, #ARGV, 2 do
  add_to_journal(ARGV[index], tonumber(ARGV[index + 1]))
end
