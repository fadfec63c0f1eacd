#!lua flags=allow-oom
-- Finds out whether every order up to a tick has been through the queue, by sending an empty item
-- behind them. Once that arrives, an order that Postgres lacks is known to be lost, or made up.
-- The shard's counts would not do, since they go when Redis loses its data.
--
-- Keys   outbox
-- Args   tick
-- Reply  'through' | 'not_yet'

local call, clock, shard, outbox = require('call'), require('clock'), require('shard'), require('outbox')
local AGAIN_AFTER = 3000 * clock.TICKS_PER_MS
local wanted = tonumber(call.args.tick)

local cannot_exist_yet = wanted > math.max(shard.last, clock.tick + clock.TICKS_PER_MS)
if wanted <= shard.stored_tick or cannot_exist_yet then
  return call.reply('through')
end

local is_under_way = shard.probed >= wanted and math.abs(clock.tick - shard.probed) < AGAIN_AFTER
if not is_under_way and redis.call('XLEN', call.key('outbox')) == 0 then
  shard.last = math.max(shard.last, wanted, clock.tick)
  outbox.send({ outbox.record({}) })
  redis.call('HSET', call.key('ledger'), 'probed', call.digits(shard.last))
end
return call.reply('not_yet')
