-- core/algorithms.py explains these. Each returns used, wait, reset, delay and mark, then the time at
-- which the new state expires and that state (nothing, to delete the counter).

local function fixed_window(step, state, need, change)
  local ends, used = now + step.window, 0
  if state then ends, used = unpack_from(STATE, state) end
  local wait = used + need > step.amount and ends - now or 0
  if change > 0 or step.at >= ends - step.window then used = clamp(used + change) end
  if used == 0 then return 0, wait, 0, 0, 0 end
  return used, wait, ends - now, 0, 0, ends, pack(STATE, ends, used, 0, 0)
end

local function sliding_window(step, state, need, change)
  local amount, window = step.amount, step.window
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

  if change > 0 or step.at >= ends - window then
    current = clamp(current + change)
  elseif step.at >= ends - 2 * window then
    previous = clamp(previous + change)
  end
  if previous + current == 0 then return 0, wait, 0, 0, 0 end
  local used = scale(previous, left, window) + current
  return used, wait, used > 0 and ends - now or 0, 0, 0,
    ends + window, pack(STATE, ends + window, previous, current, 0)
end

-- A list of the total and then the entries, newest first, so that a request costs the same however
-- long the log is. Its new state is a function that edits the list.
local function sliding_log(step, _, need, change)
  local key, window = step.key, step.window
  if step.action == CLEAR then return 0, 0, 0, 0, 0 end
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

  local wait, excess = 0, used + need - step.amount
  if excess > 0 and step.algorithm == CONCURRENCY then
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
    return used + change, wait, (oldest or now) + window - now, 0, 0, now + window, function(life)
      call('LPOP', key)
      call('LPUSH', key, pack('<I6I6', now, change), pack('<d', used + change))
      call('PEXPIRE', key, life)
    end
  end
  -- A refund is never part of a call that can be refused, so it is made at once.
  if change < 0 and call('LREM', key, 1, pack('<I6I6', step.at, -change)) == 1 then
    used, count = used + change, count - 1
    call('LSET', key, 0, pack('<d', used))
    oldest = count > 0 and unpack_from('<I6', call('LINDEX', key, -1))
  end
  if count == 0 then return 0, wait, 0, 0, 0 end
  return used, wait, oldest + window - now, 0, 0, now + window, function() end
end

local function bucket(step, state, need, change)
  local amount, window = max(step.amount, 1), step.window
  local expires, stamp, spent, parts = now, now, 0, 0
  if state then expires, stamp, spent, parts = unpack_from(STATE, state) end
  local refilled, more = scale(max(now - stamp, 0), amount, window)
  parts = parts + more
  if parts >= window then refilled, parts = refilled + 1, parts - window end
  if refilled < spent then spent = spent - refilled else spent, parts = 0, 0 end

  local function until_spent_is(level)
    if spent <= level then return 0 end
    local time, rest = scale(spent - level, window, amount)
    return min(time + math.ceil((rest - parts) / amount), MOST)
  end

  local wait, delay = 0, 0
  if step.algorithm == LEAKY_BUCKET then
    delay = until_spent_is(0)
    wait = max(until_spent_is((step.capacity - 1) * need), delay - step[1])
  else
    wait = until_spent_is(step.capacity - need)
  end
  wait = min(wait, expires - now)
  spent = clamp(spent + change)
  if spent == 0 then return 0, wait, 0, delay, 0 end
  local full_in = until_spent_is(0)
  return spent, wait, full_in, delay, 0,
    now + full_in, pack(STATE, now + full_in, max(now, stamp), spent, parts)
end

local function quota(step, state, need, change)
  local first = now < step[2] and 1 or now < step[3] and 2 or 3
  local start, ends = step[first], max(step[first + 1], now + 1)
  local _, stamp, used, mark = 0, now, 0, 0
  if state then _, stamp, used, mark = unpack_from(STATE, state) end
  if stamp < start then used = 0 end
  local wait = used + need > step.amount and ends - now or 0

  if step.action == CLEAR then
    used, mark = 0, mark + 1
  elseif step.action == RESUME then
    if mark == 0 or mark < step.at then
      used, mark = clamp(mark > 0 and max(used, step.cost) or used + step.cost), step.at + 1
    end
  elseif change > 0 or (change < 0 and step.at >= start) then
    used, mark = clamp(used + change), mark > 0 and mark + 1 or 0
  end
  local expires = now + step.window + 7200000
  return used, wait, ends - now, 0, mark, expires, pack(STATE, expires, now, used, mark)
end
