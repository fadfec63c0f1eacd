#!lua
-- Decides a batch of buyers for the vouchers of one shard. Writes only if somebody wins, enters or
-- leaves a line, or leases begin or end.
--
-- Keys   outbox, and for each voucher and its campaign: gate, buyers, notes; with `actions`, entrants
-- Args   void_after (a time), last_tick (the caller's), salt, backlog_limit,
--        sales = [{voucher, seen = {generation, seq}, rules = {campaign, requires, unique}, users, buying,
--        wishes}]. The first `buying` users buy, and the rest only look. If any wants more than the
--        default, each buyer has a wish: {quantity, expected_price, is_barred (by the rules), person, trace}.
--        A sale with `actions` is about the line instead, and has 'enter', 'leave' or 'look' for each
--        user. A sale may have `wants_lease` (the tag of the caller's holders) and `waited_out` (a recall)
-- Reply  {void = {now}} | {other_rules = [{voucher, rules}]} | {decided = {now, stored_through, sales,
--        sent_through, last_tick (if it wrote)}}
--        and for each sale: {open = the table in `describe`} | {behind = position} | 'no_gate' | 'draft'
--        and for each user: {won = tick} | {holds = holding} | {entered = entry} | {entry = entry}
--        | 'nothing' | 'wait' | a refusal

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

local function unique_of(gate)
  return gate and (gate.unique_claim or '') ~= '' and gate.salt .. ':' .. gate.unique_claim or nil
end

-- The caller has to name a campaign's keys, and to hold each token against `requires` and `unique_claim`.
local found, other_rules = {}, {}
for i, asked in ipairs(args.sales) do
  local gate = gates.read(asked.voucher)
  local rules = { campaign = gate.campaign or '', requires = gate.requires or '' }
  local has_keys = rules.campaign == asked.rules.campaign
  local campaign = has_keys and rules.campaign ~= '' and selling.campaign(rules.campaign)
  rules.unique = unique_of(campaign) or unique_of(gate)
  local are_known = has_keys and rules.requires == asked.rules.requires and rules.unique == asked.rules.unique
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
  local misfit = selling.misfit(sale, user, wish)
  if misfit then return misfit end
  if wish.expected_price and wish.expected_price ~= sale.price then return 'price_changed' end
  if selling.is_claimed(sale, user, wish.person) then return 'already_claimed' end
  local allowed = selling.allowed(sale, user)
  if wish.quantity > allowed then return { campaign_limit = allowed } end
  if wish.quantity > remaining then return { not_enough_stock = remaining } end
  if shard.backlog() >= args.backlog_limit then return 'backlog' end
end

local function describe(sale, answers, starts)
  return {
    position = gates.position(sale.gate), price = sale.price, currency = sale.currency, answers = answers,
    starts_in_ms = math.min(math.max(starts - now, 0), LARGEST_IN_JSON),
  }
end

local function sell(sale, asked)
  local gate, wishes = sale.gate, asked.wishes or NONE
  local obstacle = (gate.line or '') ~= '' and 'line_only' or selling.obstacle(sale)
  local lease, recall
  if obstacle then
    lease = asked.wants_lease and require('leases').offer(sale, obstacle, asked.wants_lease)
  elseif gate.lease then
    recall = require('leases').recall(gate, asked.waited_out, args.salt)
    obstacle = recall and 'wait'
  end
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
      tick, won_now[user] = selling.win(sale, user, wish.quantity, wish.person)
      answers[i], names_an_order = { won = tick }, true
      if wish.trace then selling.trace(sale, tick, wish.trace) end
    end
  end
  selling.close(sale)

  local open = describe(sale, answers, sale.starts)
  open.lease, open.recall, open.next_round = lease, recall, sale.next_round
  if names_an_order then
    open.edition, open.earlier = gate.edition, gate.earlier and cjson.decode(gate.earlier)
  end
  return { open = open }
end

local function admit(sale, asked)
  local gate, wishes, line, answers = sale.gate, asked.wishes or NONE, require('line'), {}
  local has_line = (gate.line or '') ~= ''
  local opened = has_line and line.open(sale)
  if has_line and not opened then return { behind = gates.position(gate) } end

  for i, user in ipairs(asked.users) do
    local act = require('entering')[asked.actions[i]]
    answers[i] = opened and act(opened, user, wishes[i] or ONE_UNIT, args.backlog_limit) or 'no_line'
  end
  if not opened then return { open = describe(sale, answers, now) } end
  line.close(opened)

  local open = describe(sale, answers, opened.opens)
  open.line = {
    salt = gate.salt, is_sealed = gate.sealed ~= nil, served = gate.served,
    has_ended = selling.has_ended(sale),
  }
  return { open = open }
end

local sales = {}
for i, asked in ipairs(args.sales) do
  local sale = selling.open(found[i])
  if found[i].state == 'open' and found[i].draft == '1' then
    sales[i] = 'draft'
  elseif not sale or sale.gate.frozen then
    sales[i] = 'no_gate'
  elseif gates.is_behind(sale.gate, asked.seen) then
    sales[i] = { behind = gates.position(sale.gate) }
  else
    sales[i] = (asked.actions and admit or sell)(sale, asked)
  end
end

return call.reply({ decided = {
  now = now, stored_through = call.digits(shard.stored_tick), sales = sales,
  sent_through = call.digits(math.max(shard.sent_tick, shard.stored_tick)),
  last_tick = selling.commit() and call.digits(shard.last) or nil,
} })
