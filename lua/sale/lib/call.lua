-- How a script is called, and how it answers. Nothing goes by position: the arguments and the reply
-- are JSON objects, and a key is found by its name.

local call = {}

call.args = cjson.decode(ARGV[1])

-- cjson's null would count as true.
for name, value in pairs(call.args) do
  if value == cjson.null then call.args[name] = nil end
end

local keys = {}
for _, key in ipairs(KEYS) do
  keys[key:match('}:(.*)')] = key
end

-- One of KEYS, as in `key('outbox')` or `key('gate', voucher)`.
function call.key(name, voucher)
  name = voucher and name .. ':' .. voucher or name
  return keys[name] or error('the caller did not pass the key ' .. name)
end

-- `tostring` and cjson would round a tick to 14 digits.
function call.digits(number)
  return string.format('%.0f', number)
end

-- cjson writes an empty list as an object, so a reply leaves it out.
function call.list(items)
  return #items > 0 and items or nil
end

function call.reply(value, bytes)
  return { cjson.encode(value), bytes or '' }
end

function call.read_hash(key)
  local flat, hash = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do
    hash[flat[i]] = flat[i + 1]
  end
  return hash
end

return call
