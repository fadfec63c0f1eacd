-- The journal is the stream `journal`, in the first shard. Each item is a commit of Postgres, with the
-- fields id, kind, at and body. Its stream id is its position, which follows the clock in microseconds.
-- The hash `journal-head` has:
--
--   epoch    of the latest life of Postgres
--   from     the journal has every commit after this position
--   last     the latest position
--   marked   the highest position that Postgres is known to have had everything up to
--   bytes    the size of the stream
--   forgot   only from when Redis is found to have lost data, until that has been dealt with

local call, clock = require('call'), require('clock')
local FIELDS = { 'epoch', 'from', 'last', 'marked', 'bytes' }
-- An item's other fields, and the stream's own overhead.
local BYTES_AN_ITEM = 64

local journal = { key = call.key('journal'), head_key = call.key('journal-head') }
local saved = call.read_hash(journal.head_key)
for _, field in ipairs(FIELDS) do journal[field] = tonumber(saved[field]) or 0 end
journal.has_forgotten = saved.forgot ~= nil

function journal.position(item)
  return tonumber(item[1]:match('%d+'))
end

function journal.body(item)
  return item[2][8]
end

function journal.add(id, kind, at, body)
  journal.last = math.max(journal.last + 1, clock.now * 1000)
  journal.bytes = journal.bytes + #body + BYTES_AN_ITEM
  redis.call('XADD', journal.key, call.digits(journal.last), 'id', id, 'kind', kind, 'at', at, 'body', body)
end

function journal.remove(item)
  journal.bytes = journal.bytes - #journal.body(item) - BYTES_AN_ITEM
  redis.call('XDEL', journal.key, item[1])
end

function journal.save()
  local changed = {}
  for _, field in ipairs(FIELDS) do
    local value = call.digits(journal[field])
    if value ~= saved[field] then changed[#changed + 1], changed[#changed + 2] = field, value end
  end
  if #changed > 0 then redis.call('HSET', journal.head_key, unpack(changed)) end
end

return journal
