-- The counter of a login rule, which core/algorithms.py explains. It is stored as one string: the four
-- numbers of STATE, and then an ENTRY for each failed or pending attempt.

algorithms[LOCKOUT] = function(op, state, _, change)
  local LEASE, MAX_DOUBLINGS, BUSY, JUST_LOCKED, ENTRY = 60000, 40, 1, 2, '<I6I6B'
  local amount, window, action = op.amount, op.window, op.action
  local attempt_by, first_lock, longest_lock, private = unpack_from('<dddd', arguments, op.options)
  local remembered_for = max(window, longest_lock)
  local locked_until, doublings, offset = 0, 0, 1
  if state then _, locked_until, doublings, _, offset = unpack_from(STATE, state) end
  if locked_until + remembered_for <= now then doublings = 0 end

  local releasing = action == REFUND or action == FAIL or action == FORGIVE
  local kept, failures, live, used = {}, {}, 0, 0
  while state and offset <= #state do
    local at, by, pending
    at, by, pending, offset = unpack_from(ENTRY, state, offset)
    if at + (pending == 1 and LEASE or window) > now then
      live = live + 1
      if pending == 0 then failures[#failures + 1] = at end
      local forgiven = action == FORGIVE and pending == 0 and by == attempt_by and at <= op.charged_at
      if releasing and pending == 1 and by == attempt_by and at == op.charged_at then
        releasing = false
      elseif not forgiven then
        kept[#kept + 1], used = pack(ENTRY, at, by, pending), used + 1 - pending
      end
    end
  end

  local wait = 0
  if locked_until > now then
    wait = locked_until - now
  elseif first_lock == 0 and #failures >= amount then
    wait = failures[#failures - amount + 1] + window - now
  elseif live >= amount and live > #failures then
    wait, op.lock_status = 1, BUSY
  end

  if change > 0 then kept[#kept + 1] = pack(ENTRY, now, attempt_by, 1) end
  if action == FAIL then
    kept[#kept + 1], used = pack(ENTRY, now, attempt_by, 0), used + 1
    if first_lock > 0 and used >= amount and locked_until <= now then
      locked_until = now + min(first_lock * 2 ^ doublings, longest_lock)
      doublings, op.lock_status = min(doublings + 1, MAX_DOUBLINGS), JUST_LOCKED
    end
  elseif action == FORGIVE and private == 1 then
    doublings = 0
  end

  if #kept == 0 and doublings == 0 and locked_until <= now then return used, wait, 0 end
  local expires = max(now + max(window, LEASE), locked_until + remembered_for)
  return used, wait, max(locked_until - now, 0),
    expires, pack(STATE, expires, locked_until, doublings, 0) .. table.concat(kept)
end
