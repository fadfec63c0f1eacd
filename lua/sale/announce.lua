#!lua flags=allow-oom
-- Notes how far a shard's orders are stored, and tells the instances that have buyers waiting.
--
-- Args   last, issued (of the latest stored line), channel, message
-- Reply  'done'

local call, shard = require('call'), require('shard')
local args = call.args

-- A line from before a loss of data may be ahead of the counters.
local tick, issued = math.min(tonumber(args.last), shard.last), math.min(args.issued, shard.issued)
if tick >= shard.stored_tick then
  redis.call('HSET', call.key('ledger'), 'stored_tick', call.digits(tick), 'stored', issued)
end

-- A user without the right to publish only makes waiting buyers wait a little longer.
redis.pcall('PUBLISH', args.channel, args.message)
return call.reply('done')
