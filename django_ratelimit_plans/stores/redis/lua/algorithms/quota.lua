-- quota() in core/algorithms.py explains this. What was refunded follows the state, unless it is 0.

algorithms[QUOTA] = function(op, state, need, change)
  local QUOTA_GRACE, NEVER_RESET, EARLIEST_TIME = 7200000, 1, 1e11
  local previous, start, ends, after_next, ledger_reset_at, ledger_refunded, least, most =
    unpack_from('<dddddddd', arguments, op.options)
  if now < start then
    start, ends = previous, start
  elseif now >= ends then
    start, ends = ends, max(after_next, now + 1)
  end
  local _, written_at, used, reset_at, refunded, offset = 0, now, 0, 0, 0, 0
  if state then
    _, written_at, used, reset_at, offset = unpack_from(STATE, state)
    if offset <= #state then refunded = unpack_from('<I6', state, offset) end
  end
  -- Version 0.1.0 kept a count of writes in this place.
  if reset_at > 0 and reset_at < EARLIEST_TIME then reset_at = NEVER_RESET end
  if written_at < start then used, refunded = 0, 0 end
  local wait = used + need > op.amount and ends - now or 0
  local is_unexpected = used < least or used > most

  if op.action == CLEAR then
    used, refunded, reset_at = 0, 0, max(now, reset_at + 1)
  elseif op.action == RESUME then
    ledger_reset_at = max(ledger_reset_at, NEVER_RESET)
    if reset_at < ledger_reset_at then
      if reset_at > 0 then used, refunded = 0, 0 end
      reset_at = ledger_reset_at
    end
    if reset_at == ledger_reset_at and op.charged_at >= start then
      local charged = max(used + refunded, op.cost + ledger_refunded)
      refunded = clamp(max(refunded, ledger_refunded))
      used = clamp(charged - refunded)
    end
  elseif change > 0 then
    used = clamp(used + change)
  elseif change < 0 and reset_at > 0 and op.charged_at >= max(start, reset_at) then
    used, refunded = max(used + change, 0), clamp(refunded + min(-change, used))
  end
  op.reset_at = reset_at
  op.stops_call = is_unexpected or (reset_at == 0 and op.action ~= REFUND)
  local expires = now + op.window + QUOTA_GRACE
  local new_state = pack(STATE, expires, now, used, reset_at)
  return used, wait, ends - now, expires, refunded > 0 and new_state .. pack('<I6', refunded) or new_state
end
