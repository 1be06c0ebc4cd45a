-- fixed_window() in core/algorithms.py explains this.

algorithms[FIXED_WINDOW] = function(op, state, need, change)
  local ends, used = now + op.window, 0
  if state then ends, used = unpack_from(STATE, state) end
  local wait = used + need > op.amount and ends - now or 0
  if change > 0 or op.charged_at >= ends - op.window then used = clamp(used + change) end
  if used == 0 then return 0, wait, 0 end
  return used, wait, ends - now, ends, pack(STATE, ends, used, 0, 0)
end
