#!lua
-- Adds a chunk of buyers to a closed gate, which nobody reads meanwhile. A rebuild's first call
-- claims the gate for its generation, and shuts out any earlier rebuild that is still running.
--
-- Keys   gate, buyers
-- Args   voucher, rebuild (its id), generation (0 only checks the id), buyers = [{user, holding}]
-- Reply  'loaded' | 'superseded'

local call = require('call')
local args = call.args

local gate = require('gates').read(args.voucher)
if gate.ticket ~= args.rebuild then return call.reply('superseded') end
if args.generation == 0 then return call.reply('loaded') end
if args.generation < gate.claim then return call.reply('superseded') end

if args.generation > gate.claim then
  -- DEL would free a large hash while everyone waits.
  redis.call('UNLINK', gate.buyers)
  redis.call('HSET', gate.key, 'claim', args.generation)
end

local fields = {}
for i, buyer in ipairs(args.buyers) do
  fields[2 * i - 1], fields[2 * i] = buyer.user, buyer.holding
end
if #fields > 0 then
  redis.call('HSET', gate.buyers, unpack(fields))
end
return call.reply('loaded')
