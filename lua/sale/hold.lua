#!lua
-- Stops a gate that has never sold or taken an entry from doing so, until it gets newer terms. If
-- Postgres never commits those, the background check sends the old ones again.
--
-- Keys   gate, buyers
-- Args   voucher, terms (that the change starts from)
-- Reply  'held' | 'in_use' | 'not_now' (the gate is not open, or has moved on)

local call, gates = require('call'), require('gates')

local gate = gates.read(call.args.voucher)
if gate.state ~= 'open' or gate.version > call.args.terms.version then
  return call.reply('not_now')
end
if gate.taken > 0 or gate.seq + gate.extra_sold > 0 or (tonumber(gate.entrants) or 0) > 0 then
  return call.reply('in_use')
end
gates.set_terms_if_newer(gate, call.args.terms)
redis.call('HSET', gate.key, 'hold', 1)
return call.reply('held')
