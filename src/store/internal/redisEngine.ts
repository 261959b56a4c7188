/**
 * Format 1 in Redis, and the store's operations on it. Each operation is one Lua script, and so atomic. A space is three
 * keys, which share a hash tag so that a cluster keeps them on one node:
 *
 * - `records`, a hash from id to `<version> <claimed> <value>`;
 * - `deadlines`, the ids scored by deadline;
 * - `ids`, the ids all scored 0, which makes Redis sort them by name for `list`.
 */
import { Effect } from "effect"
import { safeMessage } from "./driver.ts"
import type { Applied, Engine, Rows } from "./durable.ts"

/** Sends a command to whichever server holds `key`. */
export type Send = (key: string, command: string, args: ReadonlyArray<string>) => Effect.Effect<unknown, unknown>

const PRELUDE = `
local records, deadlines, ids = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function header(id)
  return string.match(redis.call('HGET', records, id) or '', '^(%S+) ([01]) ')
end
local function save(id, version, claimed, value, millis)
  redis.call('HSET', records, id, version .. ' ' .. claimed .. ' ' .. value)
  redis.call('ZADD', deadlines, now + millis, id)
end
local function row(id)
  local deadline = tonumber(redis.call('ZSCORE', deadlines, id))
  return { id, redis.call('HGET', records, id) or '', deadline and (deadline <= now and '1' or '0') or '' }
end
`

const READ = `
local id = unpack(ARGV)
return redis.call('HEXISTS', records, id) == 1 and { row(id) } or {}`

const CREATE = `
local id, next, millis, value = unpack(ARGV)
if redis.call('HEXISTS', records, id) == 1 then return 0 end
save(id, next, 0, value, millis)
redis.call('ZADD', ids, 0, id)
return 1`

const CREATE_STAMPED = `
local id, next, millis, value, witness = unpack(ARGV)
local created = 1 - redis.call('HEXISTS', records, id)
if created == 1 then
  save(id, next, 0, value, millis)
  redis.call('ZADD', ids, 0, id)
end
local found = string.match(redis.call('HGET', records, witness) or '', '^%S+ [01]( .*)$')
return { tostring(created), found or '', string.format('%.0f', now) }`

const WRITE = `
local id, expected, next, millis, value = unpack(ARGV)
local version, claimed = header(id)
if version ~= expected then return 0 end
save(id, next, claimed, value, millis)
return 1`

const REMOVE = `
local id, expected = unpack(ARGV)
if header(id) ~= expected then return 0 end
redis.call('HDEL', records, id)
redis.call('ZREM', deadlines, id)
redis.call('ZREM', ids, id)
return 1`

const EXTEND = `
local id, expected, millis = unpack(ARGV)
if header(id) ~= expected then return 0 end
redis.call('ZADD', deadlines, 'GT', now + millis, id)
return 1`

/**
 * Redis at `maxmemory` refuses a script only if its first write may use more memory. This one begins with ZREM, so
 * orphans can still be reaped on a full server. An id whose record was deleted by hand is removed from both indexes.
 */
const CLAIM = `
local limit, next, millis = unpack(ARGV)
local rows = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', now, 'LIMIT', 0, limit)) do
  redis.call('ZREM', deadlines, id)
  local record = redis.call('HGET', records, id)
  if record then
    local value = string.match(record, '^%S+ [01] (.*)$')
    if value then save(id, next, 1, value, millis) else redis.call('ZADD', deadlines, now + millis, id) end
    table.insert(rows, row(id))
  else
    redis.call('ZREM', ids, id)
  end
end
return rows`

const LIST = `
local from, to, limit = unpack(ARGV)
local rows = redis.call('ZRANGEBYLEX', ids, '[' .. from, '(' .. to, 'LIMIT', 0, limit)
for index, id in ipairs(rows) do rows[index] = row(id) end
return rows`

/** All that the scripts need. `TIME` is in neither `@read` nor `@write`, so it is the one most often missing. */
const ACL_RULES =
  "~mcp-sessions:* +eval +time +hget +hset +hdel +hexists +zadd +zrem +zscore +zrangebyscore +zrangebylex"

/** Redis before 7.2 does not say which command of a script it has refused. */
const explainRefusal = (error: unknown): unknown => {
  const message = safeMessage(error)
  const isRefusal = /NOPERM|ACL failure|user executing the script/.test(message)
  return isRefusal ? new Error(`its user needs the ACL rules ${ACL_RULES} (${message})`) : error
}

const toRow = ([id, record, expired]: readonly [string, string, string]): unknown => ({
  id,
  expired,
  .../^(?<version>\S+) (?<claimed>[01]) (?<value>.*)$/s.exec(record)?.groups
})

export const make = (send: Send): Engine => {
  // EVAL, not EVALSHA: the scripts are short, and nothing has to be loaded again after a restart or a failover.
  const evaluate = (script: string, space: string, args: Array<string | number>): Effect.Effect<unknown, unknown> => {
    const key = (part: string): string => `mcp-sessions:{v1:${space}}:${part}`
    const keys = ["records", "deadlines", "ids"].map(key)
    const reply = send(key("records"), "EVAL", [PRELUDE + script, keys.length, ...keys, ...args].map(String))
    return Effect.mapError(reply, explainRefusal)
  }
  const applied = (script: string, space: string, ...args: Array<string | number>): Applied =>
    Effect.map(evaluate(script, space, args), (reply) => Number(reply) === 1)
  const rows = (script: string, space: string, ...args: Array<string | number>): Rows =>
    Effect.map(evaluate(script, space, args), (reply) => (reply as Array<[string, string, string]>).map(toRow))

  return {
    name: "Redis",
    // It syncs its log once a second, and replicates asynchronously.
    lossless: false,
    createStamped: ({ space, id, next, millis, value, witness }) =>
      Effect.map(evaluate(CREATE_STAMPED, space, [id, next, millis, value, witness]), (reply) => {
        const [created, found, time] = reply as Array<string>
        return [{ created, witness: found, time, epoch: "", synced: "0" }]
      }),
    read: ({ space, id }) => rows(READ, space, id),
    create: ({ space, id, next, millis, value }) => applied(CREATE, space, id, next, millis, value),
    write: ({ space, id, version, next, millis, value }) => applied(WRITE, space, id, version, next, millis, value),
    remove: ({ space, id, version }) => applied(REMOVE, space, id, version),
    extend: ({ space, id, version, millis }) => applied(EXTEND, space, id, version, millis),
    claim: ({ space, limit, next, millis }) => rows(CLAIM, space, limit, next, millis),
    list: ({ space, from, to, limit }) => rows(LIST, space, from, to, limit)
  }
}
