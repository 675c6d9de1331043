"""The Lua scripts. They are short enough to send whole with each EVAL, so SCRIPT FLUSH and failovers cost nothing."""

# A repeated write must change something too, because WAIT covers only what its connection has changed.

# KEYS: the keys. ARGV: the lifetime, then each key's expected stamp and new value. Gives the conflicts' places.
SWAP = b"""local conflicts = {}
for i, key in ipairs(KEYS) do
 local held, value = redis.call('GETRANGE', key, '0', '7'), ARGV[2 * i + 1]
 if held ~= ARGV[2 * i] and held ~= value:sub(1, 8) then conflicts[#conflicts + 1] = i - 1
 elseif ARGV[1] == '0' then redis.call('SET', key, value)
 else redis.call('SET', key, value, 'PX', ARGV[1]) end
end
return conflicts"""

# KEYS: the log, its writers. ARGV: writer, number, token, body, the number below which writers are forgotten.
APPEND = b"""local new = redis.call('ZADD', KEYS[2], 'GT', 'CH', ARGV[2], ARGV[1]) == 1
if not new then redis.call('ZADD', KEYS[2], '0', 'repeat') end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '0', ARGV[5])
if not new then return end
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', '1')[1]
local position = (last and tonumber(last[1]:match('%d+')) or 0) + #ARGV[4]
redis.call('XADD', KEYS[1], string.format('%.0f-0', position), 't', ARGV[3], 'b', ARGV[4])"""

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
