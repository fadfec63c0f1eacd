#!lua
-- Decides a batch of buyers for the vouchers of one shard. Writes only if somebody wins.
--
-- Keys   outbox, and for each voucher: gate, buyers
-- Args   void_after (a time), last_tick (the caller's), salt, backlog_limit,
--        sales = [{voucher, seen = {generation, seq}, users, buying}]
--        The first `buying` users buy, and the rest only look
-- Reply  {void = {now}} | {decided = {now, stored_through, sales}}, and for each sale:
--          {open = {position, price, currency, starts_in_ms, answers}} | {behind = position} | 'no_gate'
--        and for each user:
--          {won = tick} | {holds = holding} | 'nothing' | one of the words of `refusal`

local call, clock, shard = require('call'), require('clock'), require('shard')
local gates, outbox = require('gates'), require('outbox')
local args, now, digits = call.args, clock.now, call.digits
-- cjson would write a longer number with an exponent.
local LARGEST_IN_JSON = 1e14 - 1

-- A call that was held up on its way must not buy for someone who has long had an answer.
if now > args.void_after then
  return call.reply({ void = { now = now } })
end

-- The caller's tick covers a Redis that lost its counters and whose clock is behind.
shard.last = math.max(shard.last, tonumber(args.last_tick), clock.tick + args.salt % (clock.TICKS_PER_MS / 2))

local function refusal(gate)
  if gate.ends ~= '' and now >= tonumber(gate.ends) then return 'ended' end
  if gate.paused == '1' then return 'paused' end
  if now < tonumber(gate.starts) then return 'not_started' end
  if gate.taken >= tonumber(gate.stock) then return 'sold_out' end
  if shard.backlog() >= args.backlog_limit then return 'backlog' end
end

-- Nothing is written until every voucher has been read, so an error leaves no half-made order.
local lines, writes = {}, {}

local function sell(gate, users, buying)
  local answers = redis.call('HMGET', gate.buyers, unpack(users))
  local winners, holdings, won_now = {}, {}, {}
  local refused = refusal(gate)

  for i, user in ipairs(users) do
    local holding = answers[i] or won_now[user]
    if holding then
      answers[i] = { holds = holding }
    elseif i > buying then
      answers[i] = 'nothing'
    elseif refused then
      answers[i] = refused
    else
      shard.last, shard.issued = shard.last + 1, shard.issued + 1
      gate.seq, gate.taken = gate.seq + 1, gate.taken + 1
      local tick = digits(shard.last)
      answers[i], won_now[user] = { won = tick }, tick .. ':' .. gate.price
      winners[#winners + 1] = user
      holdings[#holdings + 1] = user
      holdings[#holdings + 1] = won_now[user]
      refused = refusal(gate)
    end
  end

  local price, currency = tonumber(gate.price), gate.currency ~= '' and gate.currency or nil
  if #winners > 0 then
    lines[#lines + 1] = outbox.line({ wins = {
      voucher = gate.voucher, generation = gate.generation, last_seq = gate.seq, users = winners,
      price = price, currency = currency, pay_within = tonumber(gate.pay_within),
    } })
    writes[gate.buyers] = holdings
    writes[gate.key] = { 'seq', gate.seq, 'taken', gate.taken, 'last', digits(shard.last) }
  end

  return {
    position = { generation = gate.generation, seq = gate.seq }, price = price, currency = currency,
    starts_in_ms = math.min(math.max(gate.starts - now, 0), LARGEST_IN_JSON), answers = answers,
  }
end

local sales = {}
for i, sale in ipairs(args.sales) do
  local gate, seen = gates.read(sale.voucher), sale.seen
  local is_behind = gate.generation < seen.generation
    or (gate.generation == seen.generation and gate.seq < seen.seq)
  if gate.state ~= 'open' then
    sales[i] = 'no_gate'
  elseif is_behind then
    sales[i] = { behind = { generation = gate.generation, seq = gate.seq } }
  else
    sales[i] = { open = sell(gate, sale.users, sale.buying) }
  end
end

if #lines > 0 then
  outbox.send(lines)
  for key, fields in pairs(writes) do
    redis.call('HSET', key, unpack(fields))
  end
end
return call.reply({ decided = { now = now, stored_through = digits(shard.stored_tick), sales = sales } })
