#!lua flags=allow-oom
-- Notes what RabbitMQ has confirmed, and hands out the oldest entries after that.
-- Relays take turns so that an entry is usually sent once. A turn lasts until all are
-- sent, so whoever is turned away can count on its entries being sent.
--
-- Keys   outbox, relay (whose turn it is)
-- Args   relay (its name), turn_ms (0 gives the turn up), and perhaps confirmed (a span)
-- Reply  {send = {span = {round, first, last}, entries}} and the message | 'empty' | 'not_your_turn'

local call, clock, shard, outbox = require('call'), require('clock'), require('shard'), require('outbox')
local MAX_ENTRIES, MAX_BYTES, STALLED_MS = 512, 128 * 1024, 2000
local args, turn = call.args, call.key('relay')

-- A confirmation from an earlier round says nothing of what has to be sent again, and nor does
-- one of entries that Redis has lost, whose ids it may have used again.
local confirmed = args.confirmed
if confirmed and confirmed.round == shard.round and outbox.has_any(confirmed.last, confirmed.last) then
  shard.sent, shard.moved = confirmed.last, clock.now
  redis.call('HSET', call.key('ledger'), 'sent', shard.sent, 'moved', call.digits(clock.now))
end

local holder = redis.call('GET', turn)
if holder and holder ~= args.relay then
  return call.reply('not_your_turn')
end

local first, last, entries, bytes = nil, shard.sent, {}, 0
local function take(found)
  for _, item in ipairs(found) do
    local id, entry = item[1], item[2][2]
    first, last, entries[#entries + 1], bytes = first or id, id, entry, bytes + #entry
  end
  return #found > 0
end

if args.turn_ms > 0 then
  repeat
    local has_more = take(redis.call('XRANGE', call.key('outbox'), outbox.after(last), '+', 'COUNT', 8))
  until not has_more or #entries >= MAX_ENTRIES or bytes >= MAX_BYTES

  -- Only a message behind a lost one shows the loss. So while nothing moves, the newest entry goes
  -- again, which costs far less than all of them when the cause is an outage of Postgres.
  if not first and math.abs(clock.now - shard.moved) >= STALLED_MS then
    take(redis.call('XREVRANGE', call.key('outbox'), '+', '-', 'COUNT', 1))
  end
end

if not first then
  if holder then redis.call('DEL', turn) end
  return call.reply('empty')
end
redis.call('SET', turn, args.relay, 'PX', args.turn_ms)
local span = { round = shard.round, first = first, last = last }
return call.reply({ send = { span = span, entries = #entries } }, table.concat(entries, '\n'))
