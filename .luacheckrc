std = 'lua51'
max_line_length = 110

files['lua'] = { read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV' } }

files['loadtest'] = { globals = { 'init', 'delay', 'request', 'done' } }
