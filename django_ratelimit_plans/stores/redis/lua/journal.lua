-- Adding to a journal, which is a hash of amounts by note. A sorted set lists the journals by when they were
-- opened. Those two are the last of KEYS, and ARGV[2] is the journal's id.

add_to_journal = function(note, amount)
  local JOURNAL_TTL = 35 * 86400000
  local list, journal = KEYS[#KEYS - 1], KEYS[#KEYS]
  -- Only a line that is new can be the journal's first.
  if call('HINCRBY', journal, note, amount) == amount and call('ZADD', list, 'NX', now, ARGV[2]) == 1 then
    call('PEXPIRE', journal, JOURNAL_TTL)
    call('PEXPIRE', list, JOURNAL_TTL)
  end
end
