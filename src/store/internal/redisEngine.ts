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

// A script is sent whole with each command, so each begins with only those of these parts that it uses.
const KEYS = `
local records, deadlines, ids = unpack(KEYS)`

const NOW = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)`

const HEADER = `
local function header(id)
  return string.match(redis.call('HGET', records, id) or '', '^(%S+) ([01]) ')
end`

const SAVE = `
local function save(id, version, claimed, value, millis)
  redis.call('HSET', records, id, version .. ' ' .. claimed .. ' ' .. value)
  redis.call('ZADD', deadlines, now + millis, id)
end`

const ROW = `
local function row(id)
  local deadline = tonumber(redis.call('ZSCORE', deadlines, id))
  return { id, redis.call('HGET', records, id) or '', deadline and (deadline <= now and '1' or '0') or '' }
end`

/** Creates the record of the first four arguments if it is absent, and sets `created`. */
const INSERT = `${KEYS}${NOW}${SAVE}
local id, next, millis, value = unpack(ARGV)
local created = 1 - redis.call('HEXISTS', records, id)
if created == 1 then
  save(id, next, 0, value, millis)
  redis.call('ZADD', ids, 0, id)
end`

const READ = `${KEYS}${NOW}${ROW}
local id = unpack(ARGV)
return redis.call('HEXISTS', records, id) == 1 and { row(id) } or {}`

const CREATE = `${INSERT}
return created`

const CREATE_STAMPED = `${INSERT}
local found = string.match(redis.call('HGET', records, ARGV[5]) or '', '^%S+ [01]( .*)$')
return { tostring(created), found or '', string.format('%.0f', now) }`

/** The record to extend is in the space of the keys from the fourth on. */
const CREATE_AND_EXTEND = `${INSERT}${HEADER}
records, deadlines = KEYS[4], KEYS[5]
if header(ARGV[5]) ~= ARGV[6] then return { created, 0 } end
redis.call('ZADD', deadlines, 'GT', now + ARGV[7], ARGV[5])
return { created, 1 }`

const WRITE = `${KEYS}${NOW}${HEADER}${SAVE}
local id, expected, next, millis, value = unpack(ARGV)
local version, claimed = header(id)
if version ~= expected then return 0 end
save(id, next, claimed, value, millis)
return 1`

const REMOVE = `${KEYS}${HEADER}
local id, expected = unpack(ARGV)
if header(id) ~= expected then return 0 end
redis.call('HDEL', records, id)
redis.call('ZREM', deadlines, id)
redis.call('ZREM', ids, id)
return 1`

const EXTEND = `${KEYS}${NOW}${HEADER}
local id, expected, millis = unpack(ARGV)
if header(id) ~= expected then return 0 end
redis.call('ZADD', deadlines, 'GT', now + millis, id)
return 1`

/**
 * Redis at `maxmemory` refuses a script only if its first write may use more memory. This one begins with ZREM, so
 * orphans can still be reaped on a full server. An id whose record was deleted by hand is removed from both indexes.
 */
const CLAIM = `${KEYS}${NOW}${SAVE}${ROW}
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

const LIST = `${KEYS}${NOW}${ROW}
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

const keysOf = (space: string): Array<string> =>
  ["records", "deadlines", "ids"].map((part) => `mcp-sessions:{v1:${space}}:${part}`)

/** A cluster refuses, unrun, a script on the keys of two spaces. */
const isCrossSlot = (error: unknown): boolean => safeMessage(error).includes("CROSSSLOT")

export const make = (send: Send): Engine => {
  let isCluster = false
  // EVAL, not EVALSHA: the scripts are short, and nothing has to be loaded again after a restart or a failover.
  const evaluate = (
    script: string,
    keys: Array<string>,
    args: Array<string | number>
  ): Effect.Effect<unknown, unknown> => {
    const reply = send(keys[0] as string, "EVAL", [script, keys.length, ...keys, ...args].map(String))
    return Effect.mapError(reply, explainRefusal)
  }
  const applied = (script: string, space: string, ...args: Array<string | number>): Applied =>
    Effect.map(evaluate(script, keysOf(space), args), (reply) => Number(reply) === 1)
  const rows = (script: string, space: string, ...args: Array<string | number>): Rows =>
    Effect.map(evaluate(script, keysOf(space), args), (reply) => (reply as Array<[string, string, string]>).map(toRow))

  const create: Engine["create"] = ({ space, id, next, millis, value }) =>
    applied(CREATE, space, id, next, millis, value)
  const extend: Engine["extend"] = ({ space, id, version, millis }) => applied(EXTEND, space, id, version, millis)

  const createAndExtend: Engine["createAndExtend"] = (record, other) => {
    if (isCluster) return Effect.zip(create(record), extend(other))
    const keys = [...keysOf(record.space), ...keysOf(other.space)]
    const args = [record.id, record.next, record.millis, record.value, other.id, other.version, other.millis]
    return Effect.matchEffect(evaluate(CREATE_AND_EXTEND, keys, args), {
      onSuccess: (reply) => Effect.succeed((reply as Array<unknown>).map((flag) => Number(flag) === 1)),
      onFailure: (error) => {
        if (!isCrossSlot(error)) return Effect.fail(error)
        isCluster = true
        return createAndExtend(record, other)
      }
    })
  }

  return {
    name: "Redis",
    // It syncs its log once a second, and replicates asynchronously.
    lossless: false,
    createStamped: ({ space, id, next, millis, value, witness }) =>
      Effect.map(evaluate(CREATE_STAMPED, keysOf(space), [id, next, millis, value, witness]), (reply) => {
        const [created, found, time] = reply as Array<string>
        return [{ created, witness: found, time, epoch: "", synced: "0" }]
      }),
    read: ({ space, id }) => rows(READ, space, id),
    create,
    createAndExtend,
    write: ({ space, id, version, next, millis, value }) => applied(WRITE, space, id, version, next, millis, value),
    remove: ({ space, id, version }) => applied(REMOVE, space, id, version),
    extend,
    claim: ({ space, limit, next, millis }) => rows(CLAIM, space, limit, next, millis),
    list: ({ space, from, to, limit }) => rows(LIST, space, from, to, limit)
  }
}
