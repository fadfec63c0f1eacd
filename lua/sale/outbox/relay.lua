#!lua flags=allow-oom
-- Notes what RabbitMQ has confirmed, and hands out the oldest items after that.
-- One relay at a time is on duty, so that an item is usually sent once. It stays until all are
-- sent, so whoever is refused can count on its items being sent.
--
-- Keys   outbox, relay (the one on duty)
-- Args   relay (its name), duty_ms (0 ends its duty), and perhaps confirmed (a span)
-- Reply  {send = {span = {round, first, last}, items}} and the message | 'empty' | 'off_duty'

local call, clock, shard, outbox = require('call'), require('clock'), require('shard'), require('outbox')
local MAX_ITEMS, MAX_BYTES, STALLED_MS = 512, 128 * 1024, 2000
local args, duty = call.args, call.key('relay')

-- A confirmation from an earlier round says nothing of what has to be sent again, and nor does
-- one of items that Redis has lost, whose ids it may have used again.
local confirmed = args.confirmed
local sent = confirmed and redis.call('XRANGE', call.key('outbox'), confirmed.last, confirmed.last)[1]
if sent and confirmed.round == shard.round then
  shard.sent, shard.moved = confirmed.last, clock.now
  redis.call('HSET', call.key('ledger'), 'sent', shard.sent, 'moved', call.digits(clock.now),
    'sent_tick', call.digits(math.max(shard.sent_tick, tonumber(sent[2][4]) or 0)))
end

local on_duty = redis.call('GET', duty)
if on_duty and on_duty ~= args.relay then
  return call.reply('off_duty')
end

local first, last, items, bytes = nil, shard.sent, {}, 0
local function take(found)
  for _, item in ipairs(found) do
    local id, text = item[1], item[2][2]
    first, last, items[#items + 1], bytes = first or id, id, text, bytes + #text
  end
  return #found > 0
end

if args.duty_ms > 0 then
  repeat
    local has_more = take(redis.call('XRANGE', call.key('outbox'), outbox.after(last), '+', 'COUNT', 8))
  until not has_more or #items >= MAX_ITEMS or bytes >= MAX_BYTES

  -- Only a message behind a lost one shows the loss. So while nothing moves, the newest item goes
  -- again, which costs far less than all of them when the cause is an outage of Postgres.
  if not first and math.abs(clock.now - shard.moved) >= STALLED_MS then
    take(redis.call('XREVRANGE', call.key('outbox'), '+', '-', 'COUNT', 1))
  end
end

if not first then
  if on_duty then redis.call('DEL', duty) end
  return call.reply('empty')
end
redis.call('SET', duty, args.relay, 'PX', args.duty_ms)
local span = { round = shard.round, first = first, last = last }
return call.reply({ send = { span = span, items = #items } }, table.concat(items, '\n'))
