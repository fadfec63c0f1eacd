-- Runs at the top of every other script in this folder. KEYS[1] is always the shard's ledger.
--
-- The ledger is a hash:
--   format       the version of this layout
--   last         the last tick handed out; an order's id is its tick and its shard
--   issued       how many orders the shard has accepted
--   stored       how many of those are in Postgres
--   stored_tick  every order up to this tick has been through the queue
--   busy_since   the tick at which it last had no order waiting to be stored
--   probed       the tick of the latest probe
--
-- A voucher's gate is a hash:
--   generation, seq   which filling of the gate this is, and how many orders it has accepted
--   taken, last       how many buyers hold a unit, and the tick of the latest order
--   version, stock, price, currency, starts, ends, pay_within, paused   its terms; '' is null
--   ticket            only while it is closed: names the markers that may have it rebuilt
--   marker, marked    the outbox id of the latest marker, and when it was sent
--   claim             the generation that is being loaded
--
-- A voucher's buyers are a hash from user id to '<tick>:<price>'.

local FORMAT = 1
local EPOCH_MS, TICKS_PER_MS = 1735689600000, 4096

local function read_hash(key)
  local flat, hash = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    hash[flat[i]] = flat[i + 1]
  end
  return hash
end

-- `tostring` and cjson would round a tick to 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local tick_now = (now - EPOCH_MS) * TICKS_PER_MS

local ledger = read_hash(KEYS[1])
for _, field in ipairs({ 'format', 'last', 'issued', 'stored', 'stored_tick', 'busy_since' }) do
  ledger[field] = tonumber(ledger[field]) or 0
end
if ledger.format > FORMAT then
  return redis.error_reply('NEWERFORMAT this data was written by a newer release of seckill')
end
if ledger.issued <= ledger.stored then
  ledger.busy_since = tick_now
end

-- Only an open gate may sell, or take a unit back. Keys that are missing or disagree with each
-- other say nothing about the stock.
local function read_gate(gate_key, buyers_key)
  local gate = read_hash(gate_key)
  gate.generation, gate.seq = tonumber(gate.generation) or 0, tonumber(gate.seq) or 0
  gate.version, gate.taken = tonumber(gate.version) or 0, tonumber(gate.taken)
  gate.claim = tonumber(gate.claim) or 0
  if gate.ticket then
    gate.state = 'closed'
  elseif gate.generation == 0 or gate.taken ~= redis.call('HLEN', buyers_key) then
    gate.state = 'missing'
  else
    gate.state = 'open'
  end
  return gate
end

-- Each line says how far the shard had got, which the consumer reports back once it has stored it.
local function line_of(entry)
  entry.format, entry.issued, entry.last = FORMAT, ledger.issued, digits(ledger.last)
  return cjson.encode(entry)
end

local function send(outbox_key, lines)
  local id = redis.call('XADD', outbox_key, '*', 'entry', table.concat(lines, '\n'))
  redis.call('HSET', KEYS[1], 'format', FORMAT, 'issued', ledger.issued, 'last', digits(ledger.last),
    'busy_since', digits(ledger.busy_since))
  return id
end

-- The consumer that reaches the marker rebuilds the gate, if the ticket is still the gate's.
local function close_gate(outbox_key, gate_key, voucher, ticket)
  ledger.last = math.max(ledger.last, tick_now)
  local marker = send(outbox_key, { line_of({ rebuild = { voucher = voucher, ticket = ticket } }) })
  redis.call('HSET', gate_key, 'ticket', ticket, 'marker', marker, 'marked', digits(now))
end

-- The terms are ARGV from `first` on: their version, then fields and values.
local function set_terms_if_newer(gate_key, gate, first)
  if tonumber(ARGV[first]) > gate.version then
    redis.call('HSET', gate_key, 'version', unpack(ARGV, first))
  end
end
