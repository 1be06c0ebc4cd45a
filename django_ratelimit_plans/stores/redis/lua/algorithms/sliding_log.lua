-- sliding_log() in core/algorithms.py explains this.

-- A list of the total and then the entries, newest first, so that a request costs the same however
-- long the log is. Its new state is a function that edits the list.
algorithms[SLIDING_LOG] = function(op, _, need, change)
  local key, window = op.key, op.window
  if op.action == CLEAR then return 0, 0, 0 end
  local count = max(call('LLEN', key) - 1, 0)
  local used = count > 0 and unpack_from('<d', call('LINDEX', key, 0)) or 0
  local before, oldest = used, nil
  while count > 0 do
    local at, cost = unpack_from('<I6I6', call('LINDEX', key, -1))
    if at + window > now then oldest = at break end
    call('RPOP', key)
    used, count = used - cost, count - 1
  end
  if used ~= before then call('LSET', key, 0, pack('<d', used)) end

  local wait, excess = 0, used + need - op.amount
  if excess > 0 and op.algorithm == CONCURRENCY then
    wait = 1
  elseif excess > 0 then
    local entries = call('LRANGE', key, -min(excess, count), -1)
    for index = #entries, 1, -1 do
      local at, cost = unpack_from('<I6I6', entries[index])
      wait, excess = at + window - now, excess - cost
      if excess <= 0 then break end
    end
  end

  if change > 0 then
    used = used + change
    local function add_entry(ttl)
      call('LPOP', key)
      call('LPUSH', key, pack('<I6I6', now, change), pack('<d', used))
      call('PEXPIRE', key, ttl)
    end
    return used, wait, (oldest or now) + window - now, now + window, add_entry
  end
  -- A refund is never part of a call that can be refused, so it is made at once.
  if change < 0 and call('LREM', key, 1, pack('<I6I6', op.charged_at, -change)) == 1 then
    used, count = used + change, count - 1
    call('LSET', key, 0, pack('<d', used))
    oldest = count > 0 and unpack_from('<I6', call('LINDEX', key, -1))
  end
  if count == 0 then return 0, wait, 0 end
  return used, wait, oldest + window - now, now + window, function() end
end
algorithms[CONCURRENCY] = algorithms[SLIDING_LOG]
