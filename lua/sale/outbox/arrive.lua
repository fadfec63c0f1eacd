#!lua flags=allow-oom
-- Finds the messages that have come ahead of items that RabbitMQ has lost, and has the relays go
-- back to the first of those. Such a message is sent again too, so orders are stored in order.
--
-- Keys   outbox
-- Args   spans (of the messages, in the order in which they came)
-- Reply  {early, through}: their places in `spans`, from 0, and the last item that is
--        stored once the others are

local call, shard, outbox = require('call'), require('shard'), require('outbox')

local early, through = {}, nil
for i, span in ipairs(call.args.spans) do
  -- Otherwise it is a copy of what is stored, or all that is left of what Redis has lost.
  if outbox.has_any(span.last, span.last) then
    if outbox.has_any(outbox.after(through), '(' .. span.first) then
      early[#early + 1] = i - 1
      -- The messages of earlier rounds that are still in the queue show the same loss.
      if span.round == shard.round then
        shard.round = shard.round + 1
        redis.call('HSET', call.key('ledger'), 'round', shard.round, 'sent', through or '0-0')
      end
    elseif outbox.has_any(outbox.after(through), span.last) then
      through = span.last
    end
  end
end

return call.reply({ early = call.list(early), through = through })
