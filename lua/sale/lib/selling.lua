-- Making orders. Nothing is written before `commit`, so an error leaves no half-made order.

local call, clock, shard = require('call'), require('clock'), require('shard')
local gates, outbox = require('gates'), require('outbox')
local digits = call.digits

local selling = {}
local records, writes, campaigns = {}, {}, {}

function selling.write(key, field, value)
  local fields = writes[key] or {}
  writes[key], fields[#fields + 1], fields[#fields + 2] = fields, field, value
end

-- One reading serves all of its vouchers in this call, and so counts what each of them sells.
function selling.campaign(id)
  if not campaigns[id] then
    campaigns[id] = gates.read('c' .. id)
    campaigns[id].holdings = {}
  end
  return campaigns[id]
end

-- A gate, with its campaign's and with what this call sells. Nothing unless both are open.
function selling.open(gate)
  if gate.state ~= 'open' then return end
  local campaign = (gate.campaign or '') ~= '' and selling.campaign(gate.campaign) or nil
  if campaign and campaign.state ~= 'open' then return end
  local sale = {
    gate = gate, campaign = campaign, stock = tonumber(gate.stock), starts = gate.starts,
    price = tonumber(gate.price), currency = gate.currency ~= '' and gate.currency or nil,
    max_quantity = tonumber(gate.max_quantity), winners = {}, quantities = {}, persons = {}, units = 0,
  }
  if (gate.rounds or '') ~= '' then require('rounds').apply(sale) end
  return sale
end

function selling.has_ended(sale)
  return sale.is_over or sale.gate.ends ~= '' and clock.now >= tonumber(sale.gate.ends)
end

-- Why the sale is closed to everyone, if it is.
function selling.obstacle(sale)
  local gate = sale.gate
  if selling.has_ended(sale) then return 'ended' end
  if shard.is_paused(gate) or sale.campaign and shard.is_paused(sale.campaign) then return 'paused' end
  if clock.now < tonumber(sale.starts) then return 'not_started' end
  if gate.taken >= sale.stock then return 'sold_out' end
end

-- Why this buyer cannot have what they ask for, however much is left.
function selling.misfit(sale, user, wish)
  if wish.is_barred then return 'not_eligible' end
  if wish.quantity > sale.max_quantity then return { too_many = sale.max_quantity } end
  if sale.gate.noted > 0 and require('notes').has_lapsed_too_often(sale.gate, user, wish.person) then
    return 'too_many_lapses'
  end
end

-- The sale's campaign, if a person counts over all of its vouchers.
local function campaign_of_persons(sale)
  return sale.campaign and (sale.campaign.unique_claim or '') ~= '' and sale.campaign
end

-- Whether another account of this person holds an order, or `waits`.
function selling.is_claimed(sale, user, person, waits)
  if not person then return false end
  local notes, campaign = require('notes'), campaign_of_persons(sale)
  return notes.is_claimed(sale.gate, user, person, waits)
    or campaign and notes.is_claimed(campaign, user, person)
end

local function holdings_in(campaign, user)
  campaign.holdings[user] = campaign.holdings[user] or redis.call('HGET', campaign.buyers, user) or ''
  return campaign.holdings[user]
end

-- How many more units the campaign lets this user have.
function selling.allowed(sale, user)
  local allowed = sale.campaign and tonumber(sale.campaign.limit)
  if not allowed then return math.huge end
  for holding in holdings_in(sale.campaign, user):gmatch('%S+') do
    allowed = allowed - select(3, gates.read_holding(holding))
  end
  return math.max(allowed, 0)
end

-- Returns the order's tick and its holding.
function selling.win(sale, user, quantity, person)
  local gate, campaign, place = sale.gate, sale.campaign, #sale.winners + 1
  shard.last, shard.issued = shard.last + 1, shard.issued + 1
  gate.seq, gate.taken, sale.units = gate.seq + 1, gate.taken + quantity, sale.units + quantity
  sale.winners[place], sale.quantities[place] = user, quantity
  local tick = digits(shard.last)
  local holding = gates.holding(tick, gate.price, quantity)
  selling.write(gate.buyers, user, holding)

  sale.persons[place] = person or cjson.null
  if person then
    for _, claimed in ipairs({ gate, campaign_of_persons(sale) or nil }) do
      require('notes').claim(claimed, user, person, selling.write)
    end
  end

  if campaign then
    local others = holdings_in(campaign, user)
    campaign.holdings[user] = others == '' and holding or others .. ' ' .. holding
    campaign.holders = campaign.holders + (others == '' and 1 or 0)
    selling.write(campaign.buyers, user, campaign.holdings[user])
  end
  return tick, holding
end

-- Whoever stores this win adds that to the buyer's trace.
function selling.trace(sale, tick, traceparent)
  sale.traces = sale.traces or {}
  sale.traces[tick] = traceparent
end

-- Must follow the sale's wins at once, since a record's orders have the ticks up to its own.
-- `entries` is what has changed in the voucher's line.
function selling.close(sale, entries)
  local gate, campaign = sale.gate, sale.campaign
  if #sale.winners == 0 and not entries then return end
  records[#records + 1] = outbox.record({ entries = entries, wins = #sale.winners > 0 and {
    voucher = gate.id, generation = gate.generation, last_seq = gate.seq, users = sale.winners,
    quantities = sale.units > #sale.winners and sale.quantities or nil,
    persons = gate.claims and sale.persons, traces = sale.traces,
    price = sale.price, currency = sale.currency,
    pay_within = tonumber(gate.pay_within), version = gate.version,
    campaign_version = campaign and campaign.version,
  } or nil })
  local last = digits(shard.last)
  gate.seq = gate.seq + (entries and 1 or 0)
  writes[gate.key] = {
    'seq', gate.seq, 'taken', gate.taken, 'last', last,
    'holders', gate.holders + #sale.winners, 'units_sold', gate.units_sold + sale.units,
  }
  if campaign and #sale.winners > 0 then
    writes[campaign.key] = { 'holders', campaign.holders, 'last', last }
    if campaign.claims then selling.write(campaign.key, 'noted', campaign.noted) end
  end
  if gate.claims then selling.write(gate.key, 'noted', gate.noted) end
end

-- Tells whether there was anything to write.
function selling.commit()
  if #records == 0 then return false end
  outbox.send(records)
  for key, fields in pairs(writes) do
    redis.call('HSET', key, unpack(fields))
  end
  return true
end

return selling
