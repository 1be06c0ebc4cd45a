-- sliding_window() in core/algorithms.py explains this.

algorithms[SLIDING_WINDOW] = function(op, state, need, change)
  local amount, window = op.amount, op.window
  local expires, previous, current = now + 2 * window, 0, 0
  if state then expires, previous, current = unpack_from(STATE, state) end
  local ends = expires - window
  if now >= ends then ends, previous, current = ends + window, current, 0 end
  local left = ends - now < window and ends - now or window

  local wait, in_view = 0, previous > 0 and scale(previous, left, window) or 0
  if in_view + current + need > amount then
    local room, older, horizon = amount - current - need, previous, ends
    if room < 0 then room, older, horizon = amount - need, current, ends + window end
    local share, rest = scale(room + 1, window, older)
    wait = horizon - now - share + (rest > 0 and 0 or 1)
  end

  if change > 0 or op.charged_at >= ends - window then
    current = clamp(current + change)
  elseif op.charged_at >= ends - 2 * window then
    previous = clamp(previous + change)
    in_view = scale(previous, left, window)
  end
  if previous + current == 0 then return 0, wait, 0 end
  local used = in_view + current
  return used, wait, used > 0 and ends - now or 0, ends + window, pack(STATE, ends + window, previous, current, 0)
end
