std = 'lua51'
max_line_length = 110

files['lua'] = { read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV' } }

-- These scripts begin with the prelude, and so share its locals.
files['lua/sale'] = {
  read_globals = {
    'FORMAT', 'TICKS_PER_MS', 'now', 'tick_now', 'digits', 'read_gate', 'line_of', 'send',
    'close_gate', 'set_terms_if_newer',
  },
  globals = { 'ledger' },
}
files['lua/sale/prelude.lua'] = { ignore = { '211' } }

files['loadtest'] = { globals = { 'init', 'delay', 'request', 'done' } }
