-- core/algorithms.py explains these. Each returns used, wait and reset, then the time at which the new
-- state expires and that state (nothing, to delete the counter). Those that have a delay, a version or a
-- lock status set it on `op`. Those that have options read them from the arguments at `op.options`.

local function fixed_window(op, state, need, change)
  local ends, used = now + op.window, 0
  if state then ends, used = unpack_from(STATE, state) end
  local wait = used + need > op.amount and ends - now or 0
  if change > 0 or op.charged_at >= ends - op.window then used = clamp(used + change) end
  if used == 0 then return 0, wait, 0 end
  return used, wait, ends - now, ends, pack(STATE, ends, used, 0, 0)
end

local function sliding_window(op, state, need, change)
  local amount, window = op.amount, op.window
  local expires, previous, current = now + 2 * window, 0, 0
  if state then expires, previous, current = unpack_from(STATE, state) end
  local ends = expires - window
  if now >= ends then ends, previous, current = ends + window, current, 0 end
  local left = ends - now < window and ends - now or window

  local wait = 0
  if scale(previous, left, window) + current + need > amount then
    local room, older, horizon = amount - current - need, previous, ends
    if room < 0 then room, older, horizon = amount - need, current, ends + window end
    local share, rest = scale(room + 1, window, older)
    wait = horizon - now - share + (rest > 0 and 0 or 1)
  end

  if change > 0 or op.charged_at >= ends - window then
    current = clamp(current + change)
  elseif op.charged_at >= ends - 2 * window then
    previous = clamp(previous + change)
  end
  if previous + current == 0 then return 0, wait, 0 end
  local used = scale(previous, left, window) + current
  return used, wait, used > 0 and ends - now or 0,
    ends + window, pack(STATE, ends + window, previous, current, 0)
end

-- A list of the total and then the entries, newest first, so that a request costs the same however
-- long the log is. Its new state is a function that edits the list.
local function sliding_log(op, _, need, change)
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
    return used + change, wait, (oldest or now) + window - now, now + window, function(ttl)
      call('LPOP', key)
      call('LPUSH', key, pack('<I6I6', now, change), pack('<d', used + change))
      call('PEXPIRE', key, ttl)
    end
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

local function bucket(op, state, need, change)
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

local function quota(op, state, need, change)
  local previous, start, ends, after_next, saved_version = unpack_from('<ddddd', arguments, op.options)
  if now < start then
    start, ends = previous, start
  elseif now >= ends then
    start, ends = ends, max(after_next, now + 1)
  end
  local _, written_at, used, version = 0, now, 0, 0
  if state then _, written_at, used, version = unpack_from(STATE, state) end
  if written_at < start then used = 0 end
  local wait = used + need > op.amount and ends - now or 0

  if op.action == CLEAR then
    used, version = 0, version + 1
  elseif op.action == RESUME then
    if version == 0 then
      used, version = clamp(used + op.cost), saved_version + 1
    elseif version < saved_version then
      used, version = clamp(max(used, op.cost)), saved_version + 1
    end
  elseif change > 0 or (change < 0 and op.charged_at >= start) then
    used, version = clamp(used + change), version > 0 and version + 1 or 0
  end
  op.version = version
  local QUOTA_GRACE = 7200000
  local expires = now + op.window + QUOTA_GRACE
  return used, wait, ends - now, expires, pack(STATE, expires, now, used, version)
end
