-- quota() in core/algorithms.py explains this.

algorithms[QUOTA] = function(op, state, need, change)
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
