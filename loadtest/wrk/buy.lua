-- Every request is the next user in a file of tokens, buying the next of the given vouchers.
--
--   wrk --threads 1 --script buy.lua URL -- TOKENS_FILE FIRST_VOUCHER VOUCHER_COUNT
--
-- ROUTE and BODY replace the request, in which %d is the voucher. With KEY, the file has whole
-- requests of an operator instead: a route, a tab, and a body.

local tokens, starts, sent, ending = {}, {}, 0, nil

function init(args)
  local route, body = os.getenv('ROUTE') or 'POST /api/v1/vouchers/%d/orders', os.getenv('BODY') or ''
  ending = '\r\nContent-Length: ' .. #body .. '\r\n\r\n' .. body
  local key = os.getenv('KEY')
  for line in io.lines(args[1]) do
    if key then
      route, body = line:match('(.*)\t(.*)')
      line = route .. ' HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer ' .. key
        .. '\r\nContent-Length: ' .. #body .. '\r\n\r\n' .. body
    end
    tokens[#tokens + 1] = line
  end
  if key then
    starts, ending = { '' }, ''
    return
  end
  for id = args[2], args[2] + args[3] - 1 do
    starts[#starts + 1] = route:format(id) .. ' HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer '
  end
end

function request()
  sent = sent + 1
  return starts[sent % #starts + 1] .. tokens[sent % #tokens + 1] .. ending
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
