#!lua flags=allow-oom
-- Notes how far a shard's orders are stored, takes them out of the outbox, and tells the instances
-- that have buyers waiting.
--
-- Keys   outbox
-- Args   perhaps through (from arrive.lua), last, issued (of the latest stored record),
--        last_order (the tick of the latest stored order), channel, message
-- Reply  'done'

local call, clock, shard = require('call'), require('clock'), require('shard')
local args, digits = call.args, call.digits

if args.through then
  redis.call('XTRIM', call.key('outbox'), 'MINID', args.through)
  redis.call('XDEL', call.key('outbox'), args.through)
end

-- A record from before a loss of data may be ahead of the counters.
local tick, issued = math.min(tonumber(args.last), shard.last), math.min(args.issued, shard.issued)
if tick >= shard.stored_tick then
  shard.stored_tick, shard.stored = tick, issued
end
redis.call('HSET', call.key('ledger'), 'stored_tick', digits(shard.stored_tick), 'stored', shard.stored,
  'stored_order', digits(math.max(shard.stored_order, tonumber(args.last_order))), 'moved', digits(clock.now))

-- A user without the right to publish only makes waiting buyers wait a little longer.
redis.pcall('PUBLISH', args.channel, args.message)
return call.reply('done')
