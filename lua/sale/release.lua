#!lua flags=allow-oom
-- Takes back the units of dead orders. They return only if their buyer's holding is that very
-- order, so they return once however often this runs. The stream `released` remembers those orders
-- for an hour, in case Postgres forgets that they ended.
--
-- Keys   released, and for the voucher and its campaign: gate, buyers
-- Args   voucher, is_archived, perhaps campaign (its gate), orders = [{user, tick, status, keeps}]
--        An order that is partly spent keeps those units
-- Reply  'released' | 'leased' (released, but instances may not know yet)
--        | 'no_gate' (so the release must wait)

local call, gates = require('call'), require('gates')
local REMEMBER_MS = 3600 * 1000
local args = call.args

-- A campaign's gate that is missing will be filled from Postgres, which has these orders as dead.
local gate, campaign = gates.read(args.voucher), args.campaign and gates.read(args.campaign)
if gate.state ~= 'open' and not args.is_archived or campaign and campaign.state == 'closed' then
  return call.reply('no_gate')
end

-- Returns the holding that it took units from, how many, and whether the buyer has gone with them.
local function take_back(from, order)
  local kept, found, units = {}, nil, 0
  for holding in (redis.call('HGET', from.buyers, order.user) or ''):gmatch('%S+') do
    local tick, price, held = gates.read_holding(holding)
    if tick == order.tick and held > order.keeps then
      found, units = holding, held - order.keeps
      kept[#kept + 1] = order.keeps > 0 and gates.holding(tick, price, order.keeps) or nil
    else
      kept[#kept + 1] = holding
    end
  end
  if found and #kept == 0 then
    redis.call('HDEL', from.buyers, order.user)
  elseif found then
    redis.call('HSET', from.buyers, order.user, table.concat(kept, ' '))
  end
  return found, units, found and #kept == 0
end

local ended, units, buyers = {}, 0, 0
for _, order in ipairs(args.orders) do
  local holding, freed, has_gone
  if gate.state == 'open' then
    holding, freed, has_gone = take_back(gate, order)
    units, buyers = units + freed, buyers + (has_gone and 1 or 0)
  end
  if campaign and campaign.state == 'open' then
    local in_campaign, _, has_left = take_back(campaign, order)
    if has_left then redis.call('HINCRBY', campaign.key, 'taken', -1) end
    holding = holding or in_campaign
  end
  ended[#ended + 1] = holding and order.keeps == 0 and { order.user, holding, order.status } or nil
end

if units > 0 then
  redis.call('HSET', gate.key, 'taken', gate.taken - units, 'extra_held', gate.extra_held - units + buyers)
end
if #ended > 0 then
  local oldest = call.digits(require('clock').now - REMEMBER_MS)
  redis.call('XADD', call.key('released'), 'MINID', '~', oldest, '*', gate.id, cjson.encode(ended))
  redis.call('PEXPIRE', call.key('released'), REMEMBER_MS)
end
return call.reply(gate.lease and 'leased' or 'released')
