#!lua flags=allow-oom
-- Removes an ended sale, unless it has accepted an order since the caller looked.
--
-- Keys   gate, buyers, entrants
-- Args   gate, stored = {generation, seq}
-- Reply  'dropped' | 'kept'

local call = require('call')
local stored = call.args.stored

local gate = require('gates').read(call.args.gate)
if gate.state ~= 'open' or gate.generation ~= stored.generation or gate.seq ~= stored.seq then
  return call.reply('kept')
end
redis.call('UNLINK', gate.key, gate.buyers, call.key('entrants', gate.id))
return call.reply('dropped')
