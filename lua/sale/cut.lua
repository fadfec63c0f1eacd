#!lua
-- Lowers the stock, unless more than that is taken. Only here are the queued orders counted too.
-- The version stays as it is, so the background check undoes a cut that Postgres never commits.
--
-- Keys   gate, buyers
-- Args   voucher, stock (the new one), terms (that the cut starts from)
-- Reply  'made' | {too_deep = {taken}} | 'not_now' (the gate is not open, or has moved on)

local call, gates = require('call'), require('gates')
local args = call.args

local gate = gates.read(args.voucher)
if gate.state ~= 'open' or gate.version > args.terms.version then
  return call.reply('not_now')
end
if gate.taken > args.stock then
  return call.reply({ too_deep = { taken = gate.taken } })
end

gates.set_terms_if_newer(gate, args.terms)
-- A cut that arrives late must not undo a deeper one.
local stock = math.min(args.stock, tonumber(redis.call('HGET', gate.key, 'stock')))
redis.call('HSET', gate.key, 'stock', stock)
return call.reply('made')
