#!lua
-- Adds one instance's last second to the traffic of a shard's vouchers, which is only for charts.
-- It is a stream that forgets by itself.
--
-- KEYS  ledger, then for each voucher: gate, traffic
-- ARGV  how many milliseconds to keep, then for each voucher: wins, refusals

local keep_ms = tonumber(ARGV[1])

for k = 2, #KEYS, 2 do
  local stock, taken = unpack(redis.call('HMGET', KEYS[k], 'stock', 'taken'))
  if stock and taken then
    redis.call('XADD', KEYS[k + 1], 'MINID', digits(now - keep_ms), '*',
      'won', ARGV[k], 'refused', ARGV[k + 1], 'remaining', math.max(stock - taken, 0))
    redis.call('PEXPIRE', KEYS[k + 1], keep_ms)
  end
end
