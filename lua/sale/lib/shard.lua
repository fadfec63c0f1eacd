-- A shard's counters, which every script reads first. They are the hash `ledger`:
--
--   format       of what the shard holds; absent while it holds nothing
--   last         the last tick handed out; an order's id is its tick and its shard
--   issued       how many orders the shard has accepted
--   stored       how many of those are in Postgres
--   stored_tick  every order up to this tick has been through the queue
--   busy_since   the tick at which it last had no order waiting to be stored
--   probed       the tick of the latest flush
--   sent, round  the last outbox item that RabbitMQ has confirmed, and how often sending has gone back
--   sent_tick    RabbitMQ has confirmed every order up to this tick
--   moved        when an item was last confirmed or stored
--   stored_order the tick of the latest order that Postgres has had
--   resent       the id of the latest replay of a parked record
--   pause:<gate> the key that has paused that sale, until Postgres knows

local call, clock = require('call'), require('clock')

local shard = call.read_hash(call.key('ledger'))
for _, field in ipairs({
  'format', 'last', 'issued', 'stored', 'stored_tick', 'busy_since', 'probed',
  'round', 'moved', 'stored_order', 'sent_tick',
}) do
  shard[field] = tonumber(shard[field]) or 0
end
shard.FORMAT = 3
if shard.format > shard.FORMAT then
  error({ err = 'NEWERFORMAT this data was written by a newer release of seckill' })
elseif shard.format > 0 and shard.format < shard.FORMAT then
  error({ err = 'OLDERFORMAT this data is of an older release of seckill, and has yet to be upgraded' })
end
if shard.issued <= shard.stored then
  shard.busy_since = clock.tick
end

function shard.is_paused(gate)
  return gate.paused == '1' or shard['pause:' .. gate.id] ~= nil
end

function shard.backlog()
  return shard.issued - shard.stored
end

function shard.save()
  redis.call('HSET', call.key('ledger'), 'format', shard.FORMAT,
    'issued', shard.issued, 'last', call.digits(shard.last), 'busy_since', call.digits(shard.busy_since))
end

return shard
