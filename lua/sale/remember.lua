#!lua flags=allow-oom
-- Remembers a payment at once, since the count of events follows only a moment later. With none,
-- forgets the latest orders: after a repair, those that could not come back are no news.
--
-- Args   perhaps paid_order
-- Reply  'done'

local call = require('call')

if call.args.paid_order then
  redis.call('HSET', call.key('ledger'), 'paid_order', call.args.paid_order)
else
  redis.call('HDEL', call.key('ledger'), 'paid_order', 'stored_order', 'stored_entry')
end
return call.reply('done')
