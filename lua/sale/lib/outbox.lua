-- A shard's outbox is a stream. Each entry is lines of JSON, which reach the queue as they are.
-- An entry stays until Postgres has it, so the outbox is all that is not yet known to be stored.

local call, shard = require('call'), require('shard')

-- Each line carries the oldest format that can express it, so that every release that could store
-- it does. This number has nothing to do with the layout's.
local function format_of(content)
  local wins, marker = content.wins, content.rebuild
  local is_new = content.entries or wins and (wins.quantities or wins.campaign_version)
    or marker and not tonumber(marker.voucher)
  return is_new and 2 or 1
end

local outbox = {}

-- Each line says how far the shard had got, which the consumer reports back once it has stored it.
function outbox.line(content)
  content.format, content.issued, content.last = format_of(content), shard.issued, call.digits(shard.last)
  return cjson.encode(content)
end

-- Returns the entry's id.
function outbox.send(lines)
  local id = redis.call('XADD', call.key('outbox'), '*', 'entry', table.concat(lines, '\n'))
  shard.save()
  return id
end

-- The bound of a range that starts just past an entry, or at the oldest if there is none.
function outbox.after(id)
  return id and '(' .. id or '-'
end

function outbox.has_any(from, to)
  return #redis.call('XRANGE', call.key('outbox'), from, to, 'COUNT', 1) > 0
end

return outbox
