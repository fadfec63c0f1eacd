-- Every request is the next user in a file of tokens, buying the next of the given vouchers.
--
--   wrk --threads 1 --script buy.lua URL -- TOKENS_FILE FIRST_VOUCHER VOUCHER_COUNT

local tokens, starts, sent = {}, {}, 0

function init(args)
  for token in io.lines(args[1]) do
    tokens[#tokens + 1] = token
  end
  for id = args[2], args[2] + args[3] - 1 do
    starts[#starts + 1] = ('POST /api/v1/vouchers/%d/orders HTTP/1.1\r\nHost: shop\r\n'):format(id)
      .. 'Content-Length: 0\r\nAuthorization: Bearer '
  end
end

function request()
  sent = sent + 1
  return starts[sent % #starts + 1] .. tokens[sent % #tokens + 1] .. '\r\n\r\n'
end

-- With PAUSE_MS, each connection rests for about that long between requests.
local pause_ms = tonumber(os.getenv('PAUSE_MS')) or 0
if pause_ms > 0 then
  function delay()
    return pause_ms * (0.5 + math.random())
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"answers":%d,"seconds":%f,"p99_ms":%f,"refusals":%d,"failures":%d}'):format(
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
