-- core/batch.py explains this. ARGV[1] packs the frozen time (or 0), then eleven numbers for each key.
-- The reply is a letter that says whether the call was admitted, then six numbers for each key.

local algorithms = {
  sliding_window, fixed_window, sliding_log, bucket, bucket, quota, sliding_log, lockout,
}

local function run(step, state, change)
  local algorithm, action, need = step.algorithm, step.action, step.cost
  if state then
    step.stored_expiry = unpack_from('<I6', state)
    if step.stored_expiry <= now or (action == CLEAR and algorithm ~= QUOTA) then state = false end
  end
  if need < 1 then need = 1 end
  local fits = step.amount > 0 and (need <= step.capacity or algorithm == LEAKY_BUCKET)
  local used, wait, reset, delay, mark, expires, after =
    algorithms[algorithm](step, state, fits and need or 0, change)
  if action > LOOK then wait = 0 elseif not fits then wait = step.window end
  step.wait, step.expires, step.after = wait, expires, after or false
  return pack('<i8i8i8i8i8i8', used, wait, reset, delay, mark, now)
end

-- MGET answers nothing for a log, which is a list.
local keys, packed = KEYS, ARGV[1]
local states, steps, reply, admitted = call('MGET', unpack(keys)), {}, '', true
for index = 1, #keys do
  local algorithm, amount, window, capacity, action, cost, at, a, b, c, d
  algorithm, amount, window, capacity, action, cost, at, a, b, c, d, position =
    unpack_from('<ddddddddddd', packed, position)
  local step = { -- with room for what run() adds, as growing a table is slow
    a, b, c, d, key = keys[index], algorithm = algorithm, amount = amount, window = window,
    capacity = capacity, action = action, cost = cost, at = at, wait = 0,
  }
  local change = (action <= TRY or action == FORCE) and cost or action == REFUND and -cost or 0
  steps[index], step.reading = step, run(step, states[index], change)
  if action == TAKE and step.wait > 0 then admitted = false end
end

for index = 1, #keys do
  local step = steps[index]
  if admitted and (step.action > LOOK or (step.action ~= LOOK and step.cost > 0 and step.wait == 0)) then
    if not step.after then
      call('DEL', step.key)
    elseif step.algorithm == SLIDING_LOG or step.algorithm == CONCURRENCY then
      step.after(step.expires - now + grace)
    elseif step.expires == step.stored_expiry and grace == 0 then
      call('SET', step.key, step.after, 'KEEPTTL')
    else
      call('SET', step.key, step.after, 'PX', step.expires - now + grace)
    end
  elseif step.action ~= LOOK then
    step.action = LOOK
    step.reading = run(step, states[index], 0)
  end
  reply = reply .. step.reading
end
return (admitted and 'Y' or 'N') .. reply
