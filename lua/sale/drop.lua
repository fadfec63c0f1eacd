#!lua flags=allow-oom
-- Removes an ended sale, unless it has accepted an order since the caller looked.
--
-- KEYS  ledger, gate, buyers
-- ARGV  generation, seq
-- Reply 1 if it is gone

local gate = read_gate(KEYS[2], KEYS[3])
if gate.state ~= 'open' or gate.generation ~= tonumber(ARGV[1]) or gate.seq ~= tonumber(ARGV[2]) then
  return 0
end
redis.call('UNLINK', KEYS[2], KEYS[3])
return 1
