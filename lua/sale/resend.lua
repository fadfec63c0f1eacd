#!lua
-- Puts a parked line back into the outbox, as it was. The units of its orders may be on sale
-- again, so their gate closes behind it, and nobody wins one before Postgres has decided.
--
-- Keys   outbox, and if the line has orders: gate, buyers
-- Args   rebuild (a new id), and if the line has orders: voucher. The line comes as bytes
-- Reply  'queued' | 'queued_and_closed'

local call, gates = require('call'), require('gates')

local gate = call.args.voucher and gates.read(call.args.voucher)
redis.call('XADD', call.key('outbox'), '*', 'entry', call.bytes)

-- A missing gate sells nothing, and its marker will come after the line.
if not gate or gate.state == 'missing' then
  return call.reply('queued')
end
-- A rebuild that is waiting or running would open the gate without these orders.
redis.call('HDEL', gate.key, 'claim')
gates.close(gate, call.args.rebuild)
return call.reply('queued_and_closed')
