#!lua
-- Adds one instance's last second to the traffic of a shard's vouchers, which is only for charts.
-- It is a stream that forgets by itself.
--
-- Keys   for each voucher: gate, traffic
-- Args   keep_ms, reports = [{voucher, won, refused}]
-- Reply  'done'

local call, clock = require('call'), require('clock')
local keep_ms = call.args.keep_ms

for _, report in ipairs(call.args.reports) do
  local traffic = call.key('traffic', report.voucher)
  local stock, taken = unpack(redis.call('HMGET', call.key('gate', report.voucher), 'stock', 'taken'))
  if stock and taken then
    redis.call('XADD', traffic, 'MINID', call.digits(clock.now - keep_ms), '*',
      'won', report.won, 'refused', report.refused, 'remaining', math.max(stock - taken, 0))
    redis.call('PEXPIRE', traffic, keep_ms)
  end
end
return call.reply('done')
