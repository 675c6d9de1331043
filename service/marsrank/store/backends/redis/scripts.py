"""The Lua scripts. They are short enough to send whole with each EVAL, so SCRIPT FLUSH and failovers cost nothing."""

# KEYS: the log, then the keys. ARGV: the entry's token and header; then for each key its expected stamp, its value, its
# lifetime and its change. A key that expects "+" shares the fate of the one before. Gives the conflicts' places.
# The entry comes first, so that a server that refuses it has changed nothing. A repeated write sets its key again,
# because WAIT covers only what its connection has changed.
COMMIT = b"""local conflicts, passed, changes = {}, {}, {}
for i = 2, #KEYS do
 local expected, is_new = ARGV[4 * i - 5], true
 if expected == '+' then passed[i] = passed[i - 1]
 elseif expected == '*' then passed[i] = true
 else
  local held = redis.call('GETRANGE', KEYS[i], '0', '7')
  is_new = held == expected
  passed[i] = is_new or held == ARGV[4 * i - 4]:sub(1, 8)
  if not passed[i] then conflicts[#conflicts + 1] = i - 2 end
 end
 if is_new and ARGV[4 * i - 2] ~= '' then changes[#changes + 1] = ARGV[4 * i - 2] end
end
if #changes > 0 then
 local body = ARGV[2] .. struct.pack('>I4', #changes) .. table.concat(changes)
 local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', '1')[1]
 local position = (last and tonumber(last[1]:match('%d+')) or 0) + #body
 redis.call('XADD', KEYS[1], string.format('%.0f-0', position), 't', ARGV[1], 'b', body)
end
for i = 2, #KEYS do
 if passed[i] and ARGV[4 * i - 3] == '0' then redis.call('SET', KEYS[i], ARGV[4 * i - 4])
 elseif passed[i] then redis.call('SET', KEYS[i], ARGV[4 * i - 4], 'PX', ARGV[4 * i - 3]) end
end
return conflicts"""

# KEYS: the keys. Gives what is left of each one's life in milliseconds, and 0 where the user may not ask.
LIFETIMES = b"""local found = {}
for i, key in ipairs(KEYS) do found[i] = tonumber(redis.pcall('PTTL', key)) or 0 end
return found"""

# KEYS: the log. ARGV: the position, the bytes to stop at. Gives position, token and body of each entry.
ENTRIES = b"""local found, size, from, count = {}, 0, ARGV[1], 2
repeat
 local page = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', count)
 for _, entry in ipairs(page) do
  local position = entry[1]:match('%d+')
  local body = position == ARGV[1] and '' or entry[2][4]
  found[#found + 1] = {position, entry[2][2], body}
  size, from = size + #body, '(' .. entry[1]
  if size >= tonumber(ARGV[2]) then return found end
 end
until #page < count
return found"""
