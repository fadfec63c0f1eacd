#!lua flags=allow-oom
-- Takes back the units of dead orders. They return only if their buyer's holding is that very
-- order, so they return once however often this runs. The stream `released` remembers those orders
-- for an hour, in case Postgres forgets that they ended.
--
-- Keys   released, and for the voucher and its campaign: gate, buyers
-- Args   voucher, is_archived, perhaps campaign (its gate), orders = [{user, tick, status}]
-- Reply  'released' | 'no_gate' (so the release must wait)

local call, gates = require('call'), require('gates')
local REMEMBER_MS = 3600 * 1000
local args = call.args

-- A campaign's gate that is missing will be filled from Postgres, which has these orders as dead.
local gate, campaign = gates.read(args.voucher), args.campaign and gates.read(args.campaign)
if gate.state ~= 'open' and not args.is_archived or campaign and campaign.state == 'closed' then
  return call.reply('no_gate')
end

-- Returns the holding that it took out of the buyer's entry, and whether that was their last.
local function take_back(from, order)
  local kept, taken = {}, nil
  for holding in (redis.call('HGET', from.buyers, order.user) or ''):gmatch('%S+') do
    if gates.read_holding(holding) == order.tick then taken = holding else kept[#kept + 1] = holding end
  end
  if taken and #kept == 0 then
    redis.call('HDEL', from.buyers, order.user)
  elseif taken then
    redis.call('HSET', from.buyers, order.user, table.concat(kept, ' '))
  end
  return taken, taken and #kept == 0
end

local returned, units = {}, 0
for _, order in ipairs(args.orders) do
  local holding = gate.state == 'open' and take_back(gate, order)
  if holding then
    returned[#returned + 1] = { order.user, holding, order.status }
    units = units + select(3, gates.read_holding(holding))
  end
  if campaign and campaign.state == 'open' and select(2, take_back(campaign, order)) then
    redis.call('HINCRBY', campaign.key, 'taken', -1)
  end
end
if #returned > 0 then
  redis.call('HSET', gate.key, 'taken', gate.taken - units, 'extra_held', gate.extra_held - units + #returned)
  local oldest = call.digits(require('clock').now - REMEMBER_MS)
  redis.call('XADD', call.key('released'), 'MINID', '~', oldest, '*', gate.id, cjson.encode(returned))
  redis.call('PEXPIRE', call.key('released'), REMEMBER_MS)
end
return call.reply('released')
