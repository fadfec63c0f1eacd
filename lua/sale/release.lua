#!lua flags=allow-oom
-- Takes back the units of dead orders. A unit returns only if its buyer's entry is that very
-- order, so it returns once however often this runs. The stream `released` remembers those orders
-- for an hour, in case Postgres forgets that they ended.
--
-- Keys   gate, buyers, released
-- Args   voucher, orders = [{user, tick, status}]
-- Reply  'released' | 'no_gate' (so the release must wait)

local call = require('call')
local REMEMBER_MS = 3600 * 1000

local gate = require('gates').read(call.args.voucher)
if gate.state ~= 'open' then
  return call.reply('no_gate')
end

local returned = {}
for _, order in ipairs(call.args.orders) do
  local holding = redis.call('HGET', gate.buyers, order.user)
  if holding and holding:match('^%d+') == order.tick then
    redis.call('HDEL', gate.buyers, order.user)
    returned[#returned + 1] = { order.user, holding, order.status }
  end
end
if #returned > 0 then
  redis.call('HINCRBY', gate.key, 'taken', -#returned)
  local oldest = call.digits(require('clock').now - REMEMBER_MS)
  redis.call('XADD', call.key('released'), 'MINID', '~', oldest, '*', gate.voucher, cjson.encode(returned))
  redis.call('PEXPIRE', call.key('released'), REMEMBER_MS)
end
return call.reply('released')
