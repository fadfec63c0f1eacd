#!lua flags=allow-oom
-- Takes back the units of dead orders. A unit returns only if its buyer's entry is that very
-- order, so it returns once however often this runs.
--
-- Keys   gate, buyers
-- Args   voucher, orders = [{user, tick}]
-- Reply  'released' | 'no_gate' (so the release must wait)

local call = require('call')

local gate = require('gates').read(call.args.voucher)
if gate.state ~= 'open' then
  return call.reply('no_gate')
end

local returned = 0
for _, order in ipairs(call.args.orders) do
  local holding = redis.call('HGET', gate.buyers, order.user)
  if holding and holding:match('^%d+') == order.tick then
    returned = returned + redis.call('HDEL', gate.buyers, order.user)
  end
end
if returned > 0 then
  redis.call('HINCRBY', gate.key, 'taken', -returned)
end
return call.reply('released')
