#!lua
-- Decides a batch of buyers for the vouchers of one shard. Writes only if somebody wins.
--
-- Keys   outbox, and for each voucher and its campaign: gate, buyers
-- Args   void_after (a time), last_tick (the caller's), salt, backlog_limit,
--        sales = [{voucher, seen = {generation, seq}, rules = {campaign, requires}, users, buying, wishes}]
--        The first `buying` users buy, and the rest only look. If any wants more than the default,
--        each buyer has a wish: {quantity, expected_price, is_barred (by `requires`)}
-- Reply  {void = {now}} | {other_rules = [{voucher, rules}]} | {decided = {now, stored_through, sales}}
--        and for each sale: {open = the table in `sell`} | {behind = position} | 'no_gate'
--        and for each user: {won = tick} | {holds = holding} | 'nothing' | a refusal

local call, clock, shard = require('call'), require('clock'), require('shard')
local gates, selling = require('gates'), require('selling')
local args, now = call.args, clock.now
-- cjson would write a longer number with an exponent.
local LARGEST_IN_JSON = 1e14 - 1
local ONE_UNIT, NONE = { quantity = 1 }, {}

-- A call that was held up on its way must not buy for someone who has long had an answer.
if now > args.void_after then
  return call.reply({ void = { now = now } })
end

-- The caller has to name a campaign's keys, and to hold each token against `requires`.
local found, other_rules = {}, {}
for i, asked in ipairs(args.sales) do
  local gate = gates.read(asked.voucher)
  local rules = { campaign = gate.campaign or '', requires = gate.requires or '' }
  local are_known = rules.campaign == asked.rules.campaign and rules.requires == asked.rules.requires
  if gate.state == 'open' and not are_known then
    other_rules[#other_rules + 1] = { voucher = gate.id, rules = rules }
  end
  found[i] = gate
end
if #other_rules > 0 then
  return call.reply({ other_rules = other_rules })
end

-- The caller's tick covers a Redis that lost its counters and whose clock is behind.
shard.last = math.max(shard.last, tonumber(args.last_tick), clock.tick + args.salt % (clock.TICKS_PER_MS / 2))

-- Why this buyer gets nothing from a sale that is open.
local function refusal(sale, user, wish)
  local remaining = sale.stock - sale.gate.taken
  if remaining <= 0 then return 'sold_out' end
  if wish.is_barred then return 'not_eligible' end
  if wish.quantity > sale.max_quantity then return { too_many = sale.max_quantity } end
  if wish.expected_price and wish.expected_price ~= sale.price then return 'price_changed' end
  local allowed = selling.allowed(sale, user)
  if wish.quantity > allowed then return { campaign_limit = allowed } end
  if wish.quantity > remaining then return { not_enough_stock = remaining } end
  if shard.backlog() >= args.backlog_limit then return 'backlog' end
end

local function sell(sale, asked)
  local gate, wishes, obstacle = sale.gate, asked.wishes or NONE, selling.obstacle(sale)
  local answers = redis.call('HMGET', gate.buyers, unpack(asked.users))
  local won_now, names_an_order = {}, false

  for i, user in ipairs(asked.users) do
    local holding, wish = answers[i] or won_now[user], wishes[i] or ONE_UNIT
    if holding then
      answers[i], names_an_order = { holds = holding }, true
    else
      answers[i] = i > asked.buying and 'nothing' or obstacle or refusal(sale, user, wish)
    end
    if not answers[i] then
      local tick
      tick, won_now[user] = selling.win(sale, user, wish.quantity)
      answers[i], names_an_order = { won = tick }, true
    end
  end
  selling.close(sale)

  return {
    position = { generation = gate.generation, seq = gate.seq }, price = sale.price, currency = sale.currency,
    starts_in_ms = math.min(math.max(gate.starts - now, 0), LARGEST_IN_JSON), answers = answers,
    edition = names_an_order and gate.edition or nil,
    earlier = names_an_order and gate.earlier and cjson.decode(gate.earlier) or nil,
  }
end

local sales = {}
for i, asked in ipairs(args.sales) do
  local gate, seen = found[i], asked.seen
  local is_behind = gate.generation < seen.generation
    or (gate.generation == seen.generation and gate.seq < seen.seq)
  local sale = selling.open(gate)
  if not sale then
    sales[i] = 'no_gate'
  elseif is_behind then
    sales[i] = { behind = { generation = gate.generation, seq = gate.seq } }
  else
    sales[i] = { open = sell(sale, asked) }
  end
end

selling.commit()
return call.reply({ decided = { now = now, stored_through = call.digits(shard.stored_tick), sales = sales } })
