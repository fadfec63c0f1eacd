-- A shard's outbox is a stream. Each item is records in JSON, with newlines between, which reach the queue
-- as they are. An item stays until Postgres has it, so the outbox is all that is not yet known to be stored.

local call, shard = require('call'), require('shard')

local outbox = {}

-- Each record says how far the shard had got, which the consumer reports back once it has stored it.
function outbox.record(content)
  content.format, content.issued, content.last = shard.FORMAT, shard.issued, call.digits(shard.last)
  return cjson.encode(content)
end

-- Returns the item's id.
function outbox.send(records)
  local id = redis.call('XADD', call.key('outbox'), '*', 'entry', table.concat(records, '\n'),
    'last', call.digits(shard.last))
  shard.save()
  return id
end

-- The bound of a range that starts just past an item, or at the oldest if there is none.
function outbox.after(id)
  return id and '(' .. id or '-'
end

function outbox.has_any(from, to)
  return #redis.call('XRANGE', call.key('outbox'), from, to, 'COUNT', 1) > 0
end

return outbox
