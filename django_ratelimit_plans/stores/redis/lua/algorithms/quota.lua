-- quota() in core/algorithms.py explains this. The counter is stored as one string: the six numbers of
-- COUNTER, and then a HOLD for each hold, with the time at which it lapses and its amount.

algorithms[QUOTA] = function(op, state, need, change)
  local GRACE, COUNTER, HOLD = 7200000, '<I6I6I6I6I6I6', '<I6I6'
  local start, ends, never_refuses, own_terms_id, lease, own_held, own_counts_from, is_undo, has_ledger,
    ledger_options = unpack_from('<ddddddddd', arguments, op.options)
  local _, used, refunded, last_reset_at, terms_id, ceiling, offset = 0, 0, 0, 0, 0, 0, 1
  if state then _, used, refunded, last_reset_at, terms_id, ceiling, offset = unpack_from(COUNTER, state) end
  last_reset_at = max(last_reset_at, start)

  local keeps_holds = state
  if has_ledger == 1 then
    local ledger_used, ledger_refunded, ledger_counts_from, ledger_ceiling =
      unpack_from('<dddd', arguments, ledger_options)
    op.always_writes = true
    if ledger_ceiling >= 0 then terms_id, ceiling = own_terms_id, ledger_ceiling end
    if ledger_counts_from > last_reset_at then
      used, refunded, last_reset_at, keeps_holds = 0, 0, ledger_counts_from, false
    end
    if max(ledger_counts_from, start) == last_reset_at then
      local charged = used + refunded
      if ledger_used + ledger_refunded > charged then
        charged, keeps_holds = ledger_used + ledger_refunded, false
      end
      refunded = clamp(max(refunded, ledger_refunded))
      used = clamp(charged - refunded)
    end
  end

  local is_late = op.action == REFUND or op.action == SETTLE
  local applies = not is_late or own_counts_from == last_reset_at
  local holds, held, settled = {}, 0, is_late and applies and op.charged_at + lease
  while keeps_holds and op.action ~= CLEAR and offset <= #state do
    local lapses_at, amount
    lapses_at, amount, offset = unpack_from(HOLD, state, offset)
    if lapses_at == settled and amount == own_held then
      settled = false
    elseif lapses_at > now then
      holds[#holds + 1], held = state:sub(offset - 12, offset - 1), held + amount
    end
  end

  local is_seeded = state or has_ledger == 1
  local has_ceiling = is_seeded and (own_terms_id == 0 or own_terms_id == terms_id)
  local limit = has_ceiling and own_terms_id > 0 and ceiling or op.amount
  local until_end = max(ends - now, 1)
  local wait = used + held + need > limit and has_ceiling and never_refuses == 0 and until_end or 0

  if op.action == CLEAR then
    used, refunded, last_reset_at, terms_id = 0, 0, max(now, last_reset_at + 1), 0
  elseif not is_late and lease > 0 then
    if change > 0 then holds[#holds + 1], held = pack(HOLD, now + lease, change), held + change end
  elseif applies then
    if is_undo == 0 then refunded = clamp(refunded + min(max(-change, 0), used)) end
    used = clamp(used + change)
    if not has_ceiling then terms_id = 0 end
  else
    terms_id = 0
  end

  op.last_reset_at, op.ceiling, op.held = is_late and own_counts_from or last_reset_at, limit, clamp(held)
  op.needs_ledger = not (has_ceiling or is_late) and 1 or nil
  local expires = max(ends, now) + GRACE
  local new_state = pack(COUNTER, expires, used, refunded, last_reset_at, terms_id, ceiling)
  return used + op.held, wait, until_end, expires, is_seeded and new_state .. table.concat(holds)
end
