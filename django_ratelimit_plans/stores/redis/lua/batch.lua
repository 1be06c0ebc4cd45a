-- Decides all the operations of one call, as decide() in core/algorithms.py does. The first loop works out
-- each result, and the second writes the new states. ../encoding.py has the layout of the arguments and of
-- the reply.

local OPTIONS_SIZE, QUOTA_OPTIONS_SIZE = 32, 104

-- Returns the packed result, and leaves the new state on `op`.
local function apply(op, state, change)
  local algorithm, action, need = op.algorithm, op.action, op.cost
  if state then
    op.old_expiry = unpack_from('<I6', state)
    local emptied = (action == CLEAR or action == RESTART) and algorithm ~= QUOTA
    if op.old_expiry <= now or emptied then state = false end
  end
  if need < 1 then need = 1 end
  local fits = op.amount > 0 and (need <= op.capacity or algorithm == LEAKY_BUCKET) or algorithm == QUOTA
  local used, wait, reset, expires, new_state = algorithms[algorithm](op, state, fits and need or 0, change)
  if action > PEEK then wait = 0 elseif not fits then wait = op.window end
  op.wait, op.expires, op.new_state = wait, expires, new_state or false
  return pack('<i8i8i8i8i8i8i8i8i8i8', used, wait, reset, op.delay or 0, op.lock_status or 0, now,
    op.last_reset_at or 0, op.ceiling or 0, op.held or 0, op.needs_ledger or 0)
end

-- MGET answers nothing for a sliding log, which is a list and reads itself.
local keys = add_to_journal and {unpack(KEYS, 1, #KEYS - 2)} or KEYS
local states, ops, reply, admitted = call('MGET', unpack(keys)), {}, '', true
for index = 1, #keys do
  local algorithm, amount, window, capacity, action, cost, charged_at, options =
    unpack_from('<ddddddd', arguments, position)
  position = options + (algorithm == QUOTA and QUOTA_OPTIONS_SIZE or OPTIONS_SIZE)
  -- Lua sizes tables in powers of two, so these nine fields leave room for the rest without a slow resize.
  local op = {
    key = keys[index], algorithm = algorithm, amount = amount, window = window, capacity = capacity,
    action = action, cost = cost, charged_at = charged_at, options = options,
  }
  local charging = action <= CONSUME_SHADOW or action == FORCE or action == SETTLE or action == RESTART
  local change = charging and cost or action == REFUND and -cost or 0
  ops[index], op.result = op, apply(op, states[index], change)
  if add_to_journal then op.change = change end
  if op.needs_ledger or (action == CONSUME and op.wait > 0) then admitted = false end
end

for index = 1, #keys do
  local op = ops[index]
  local acts = admitted and (op.action > PEEK or (op.action ~= PEEK and op.cost > 0 and op.wait == 0))
  if acts then
    if add_to_journal and op.change ~= 0 and ARGV[2 + index] ~= '' then
      add_to_journal(string.format('%s%.0f', ARGV[2 + index], op.last_reset_at), op.change)
    end
  elseif op.action ~= PEEK then -- nothing is charged, so report the counter as it stands
    op.action = PEEK
    op.result = apply(op, states[index], 0)
  end
  if acts or op.always_writes then
    if not op.new_state then
      call('DEL', op.key)
    elseif op.algorithm == SLIDING_LOG or op.algorithm == CONCURRENCY then
      op.new_state(op.expires - now + grace)
    elseif op.expires == op.old_expiry and grace == 0 then
      call('SET', op.key, op.new_state, 'KEEPTTL')
    else
      call('SET', op.key, op.new_state, 'PX', op.expires - now + grace)
    end
  end
  reply = reply .. op.result
end
return (admitted and 'Y' or 'N') .. reply
