-- core/lockout.py explains this. The entries follow the state's four numbers in the same string.

local function lockout(step, state, _, change)
  local LEASE, BUSY, LOCKED_NOW, ENTRY = 60000, 1, 2, '<I6I6B'
  local amount, window, action = step.amount, step.window, step.action
  local who, first, longest, private = step[1], step[2], step[3], step[4]
  local memory = max(window, longest)
  local locked_until, strikes, offset, unused = 0, 0, 1, nil
  if state then unused, locked_until, strikes, unused, offset = unpack_from(STATE, state) end
  if locked_until + memory <= now then strikes = 0 end

  local settling = action == REFUND or action == FAIL or action == FORGIVE
  local kept, failures, live, used = {}, {}, 0, 0
  while state and offset <= #state do
    local at, by, pending
    at, by, pending, offset = unpack_from(ENTRY, state, offset)
    if at + (pending == 1 and LEASE or window) > now then
      live = live + 1
      if pending == 0 then failures[#failures + 1] = at end
      if settling and pending == 1 and by == who and at == step.at then
        settling = false
      elseif not (action == FORGIVE and pending == 0 and by == who) then
        kept[#kept + 1], used = pack(ENTRY, at, by, pending), used + 1 - pending
      end
    end
  end

  local wait, mark = 0, 0
  if locked_until > now then
    wait = locked_until - now
  elseif first == 0 and #failures >= amount then
    wait = failures[#failures - amount + 1] + window - now
  elseif live >= amount and live > #failures then
    wait, mark = 1, BUSY
  end

  if change > 0 then kept[#kept + 1] = pack(ENTRY, now, who, 1) end
  if action == FAIL then
    kept[#kept + 1], used = pack(ENTRY, now, who, 0), used + 1
    if first > 0 and used >= amount and locked_until <= now then
      locked_until, strikes, mark = now + min(first * 2 ^ strikes, longest), min(strikes + 1, 40), LOCKED_NOW
    end
  elseif action == FORGIVE and private == 1 then
    strikes = 0
  end

  if #kept == 0 and strikes == 0 and locked_until <= now then return used, wait, 0, 0, mark end
  local expires = max(now + max(window, LEASE), locked_until + memory)
  return used, wait, max(locked_until - now, 0), 0, mark,
    expires, pack(STATE, expires, locked_until, strikes, 0) .. table.concat(kept)
end
