#!lua flags=allow-oom
-- Gives a gate newer terms. A missing gate gets them from its rebuild. Ending a sale is one way
-- to empty a full Redis, so that must work too.
--
-- KEYS  ledger, gate, buyers
-- ARGV  the terms

local gate = read_gate(KEYS[2], KEYS[3])
if gate.state ~= 'missing' then
  set_terms_if_newer(KEYS[2], gate, 1)
end
