#!lua flags=allow-oom
-- Gives a gate newer terms. A missing gate gets them from its rebuild. Ending a sale is one way
-- to empty a full Redis, so that must work too.
--
-- Keys   gate, buyers
-- Args   gate, terms
-- Reply  whether instances may still be refusing by the old terms

local call, gates = require('call'), require('gates')

local gate = gates.read(call.args.gate)
if gate.state ~= 'missing' then
  gates.set_terms_if_newer(gate, call.args.terms)
  if gate.lease == 'out' then require('leases').mark_anew(gate) end
end
return call.reply(gate.lease ~= nil)
