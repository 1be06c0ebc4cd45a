-- bucket() in core/algorithms.py explains this.

algorithms[TOKEN_BUCKET] = function(op, state, need, change)
  local max_delay, full_at = unpack_from('<dd', arguments, op.options)
  local amount, window = max(op.amount, 1), op.window
  local expires, written_at, spent, fraction = now, now, 0, 0
  if state then expires, written_at, spent, fraction = unpack_from(STATE, state) end
  local refilled, more = scale(max(now - written_at, 0), amount, window)
  fraction = fraction + more
  if fraction >= window then refilled, fraction = refilled + 1, fraction - window end
  if refilled < spent then spent = spent - refilled else spent, fraction = 0, 0 end

  local function until_spent_is(level)
    if spent <= level then return 0 end
    local time, rest = scale(spent - level, window, amount)
    return min(time + math.ceil((rest - fraction) / amount), MAX_VALUE)
  end

  local wait
  if op.algorithm == LEAKY_BUCKET then
    op.delay = until_spent_is(0)
    wait = max(until_spent_is((op.capacity - 1) * need), op.delay - max_delay)
  else
    wait = until_spent_is(op.capacity - need)
  end
  wait = min(wait, expires - now)

  if change < 0 then
    local unrefilled, rest = scale(max(full_at - written_at, 0), amount, window)
    if unrefilled < -change then
      change, fraction = -unrefilled, fraction + rest
      if fraction >= window then change, fraction = change - 1, fraction - window end
    end
  end
  spent = clamp(spent + change)
  if spent == 0 then return 0, wait, 0 end
  local full_in = until_spent_is(0)
  return spent, wait, full_in, now + full_in, pack(STATE, now + full_in, max(now, written_at), spent, fraction)
end
algorithms[LEAKY_BUCKET] = algorithms[TOKEN_BUCKET]
