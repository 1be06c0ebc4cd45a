-- core/batch.py explains this. ARGV[1] packs the frozen time (or 0), then eleven numbers for each key.
-- The reply is a letter that says whether the call was admitted, then six numbers for each key.

local algorithms = {
  sliding_window, fixed_window, sliding_log, bucket, bucket, quota, sliding_log, lockout,
}

local function run(step, state, change)
  local algorithm, action = step.algorithm, step.action
  if state and (unpack_from('<I6', state) <= now or (action == CLEAR and algorithm ~= QUOTA)) then
    state = false
  end
  local need = max(step.cost, 1)
  local fits = step.amount > 0 and (need <= step.capacity or algorithm == LEAKY_BUCKET)
  local used, wait, reset, delay, mark, expires, after =
    algorithms[algorithm](step, state, fits and need or 0, change)
  if action > LOOK then wait = 0 elseif not fits then wait = step.window end
  step.wait, step.expires, step.after = wait, expires, after
  return pack('<i8i8i8i8i8i8', used, wait, reset, delay, mark, now)
end

-- MGET answers nothing for a log, which is a list.
local states, steps, reply, admitted = call('MGET', unpack(KEYS)), {}, {''}, true
for index = 1, #KEYS do
  local algorithm, amount, window, capacity, action, cost, at, a, b, c, d
  algorithm, amount, window, capacity, action, cost, at, a, b, c, d, position =
    unpack_from('<ddddddddddd', ARGV[1], position)
  local step = {
    a, b, c, d, key = KEYS[index], algorithm = algorithm, amount = amount, window = window,
    capacity = capacity, action = action, cost = cost, at = at,
  }
  local change = (action <= TRY or action == FORCE) and cost or action == REFUND and -cost or 0
  steps[index], reply[index + 1] = step, run(step, states[index], change)
  if action == TAKE and step.wait > 0 then admitted = false end
end

for index = 1, #steps do
  local step = steps[index]
  if admitted and (step.action > LOOK or (step.action ~= LOOK and step.cost > 0 and step.wait == 0)) then
    if not step.after then
      call('DEL', step.key)
    elseif type(step.after) == 'string' then
      call('SET', step.key, step.after, 'PX', step.expires - now + grace)
    else
      step.after(step.expires - now + grace)
    end
  elseif step.action ~= LOOK then
    step.action = LOOK
    reply[index + 1] = run(step, states[index], 0)
  end
end

reply[1] = admitted and 'Y' or 'N'
return table.concat(reply)
