-- For Cluster, where the journal is in another slot than the counters. The rest of ARGV is notes and amounts.
for index = 3, #ARGV, 2 do
  add_to_journal(ARGV[index], tonumber(ARGV[index + 1]))
end
