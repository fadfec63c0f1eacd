#!lua
-- Reads what a voucher's page shows. Its card is a cached copy of its terms, which is good for as
-- long as it has the gate's version. One caller at a time is told to fetch a new one.
--
-- KEYS  ledger, gate, buyers, card, the refill's mutex
-- ARGV  how many milliseconds a refill may take
-- Reply 'card' | 'refill' | 'wait' | 'no_gate', now, units taken, the card

local gate = read_gate(KEYS[2], KEYS[3])
if gate.state ~= 'open' then
  return { 'no_gate', now, 0, '' }
end

local version, card = (redis.call('GET', KEYS[4]) or ''):match('^(%d+):(.*)')
if version and tonumber(version) >= gate.version then
  return { 'card', now, gate.taken, card }
end
local is_first = redis.call('SET', KEYS[5], '', 'NX', 'PX', ARGV[1])
return { is_first and 'refill' or 'wait', now, gate.taken, '' }
