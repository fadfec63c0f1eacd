#!lua
-- Decides a batch of buyers for the vouchers of one shard. Writes only if somebody wins.
--
-- KEYS  ledger, outbox, then for each voucher: gate, buyers
-- ARGV  the time after which this call is void, the caller's last tick, a random number,
--       the backlog limit, then for each voucher:
--         id, the highest generation and seq that the caller has seen,
--         how many users follow, how many of those buy (the rest only look), the users
-- Reply now, the ledger's stored_tick, and a verdict for each voucher (none if the call is void):
--         'open' | 'closed' | 'missing' | 'behind', generation, seq, price, currency,
--         why those who got nothing got nothing, milliseconds until the start,
--         and for each user: a new order's tick | the '<tick>:<price>' they hold | nil

local void_after, callers_tick = tonumber(ARGV[1]), tonumber(ARGV[2])
local salt, backlog_limit = tonumber(ARGV[3]), tonumber(ARGV[4])

-- A call that was held up on its way must not buy for someone who has long had an answer.
if now > void_after then
  return { now, ledger.stored_tick, {} }
end

-- The caller's tick covers a Redis that lost its ledger and whose clock is behind.
ledger.last = math.max(ledger.last, callers_tick, tick_now + salt % (TICKS_PER_MS / 2))

local function refusal(gate)
  if gate.ends ~= '' and now >= tonumber(gate.ends) then return 'ended' end
  if gate.paused == '1' then return 'paused' end
  if now < tonumber(gate.starts) then return 'not_started' end
  if gate.taken >= tonumber(gate.stock) then return 'sold_out' end
  if ledger.issued - ledger.stored >= backlog_limit then return 'backlog' end
end

-- Nothing is written until every voucher has been read, so an error leaves no half-made order.
local lines, writes = {}, {}

local function sell(id, gate, gate_key, buyers_key, users, buying)
  local answers = redis.call('HMGET', buyers_key, unpack(users))
  local winners, holdings, won_now = {}, {}, {}
  local refused = refusal(gate)

  for i, user in ipairs(users) do
    answers[i] = answers[i] or won_now[user] or false
    if not answers[i] and i <= buying and not refused then
      ledger.last, ledger.issued = ledger.last + 1, ledger.issued + 1
      gate.seq, gate.taken = gate.seq + 1, gate.taken + 1
      answers[i], won_now[user] = ledger.last, digits(ledger.last) .. ':' .. gate.price
      winners[#winners + 1] = user
      holdings[#holdings + 1] = user
      holdings[#holdings + 1] = won_now[user]
      refused = refusal(gate)
    end
  end

  if #winners > 0 then
    lines[#lines + 1] = line_of({ wins = {
      voucher = id, generation = gate.generation, last_seq = gate.seq, users = winners,
      price = tonumber(gate.price), currency = gate.currency ~= '' and gate.currency or nil,
      pay_within = tonumber(gate.pay_within),
    } })
    writes[buyers_key] = holdings
    writes[gate_key] = { 'seq', gate.seq, 'taken', gate.taken, 'last', digits(ledger.last) }
  end

  return {
    'open', gate.generation, gate.seq, tonumber(gate.price), gate.currency,
    refused or '', math.max(gate.starts - now, 0), answers,
  }
end

local verdicts, at = {}, 5
for k = 3, #KEYS, 2 do
  local id, seen_generation, seen_seq = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  local count, buying = tonumber(ARGV[at + 3]), tonumber(ARGV[at + 4])
  local users = { unpack(ARGV, at + 5, at + 4 + count) }
  at = at + 5 + count

  local gate = read_gate(KEYS[k], KEYS[k + 1])
  local behind = gate.generation < seen_generation
    or (gate.generation == seen_generation and gate.seq < seen_seq)
  if gate.state == 'open' and not behind then
    verdicts[#verdicts + 1] = sell(id, gate, KEYS[k], KEYS[k + 1], users, buying)
  else
    local state = gate.state == 'open' and 'behind' or gate.state
    verdicts[#verdicts + 1] = { state, gate.generation, gate.seq, 0, '', '', 0, {} }
  end
end

if #lines > 0 then
  send(KEYS[2], lines)
  for key, fields in pairs(writes) do
    redis.call('HSET', key, unpack(fields))
  end
end
return { now, ledger.stored_tick, verdicts }
