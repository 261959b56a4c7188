/**
 * What it costs to find the expired records among 1,000,000, against among 100,000, in each store. A ratio near 1 means
 * that expiry uses an index; a scan would give about 10. Exits with 1 if a ratio is above 3.
 *
 *     node --import tsx test/bench/store.ts [memory] [sqlite] [postgres] [redis]
 */
import assert from "node:assert"
import { randomUUID } from "node:crypto"
import { Context, Effect, Layer } from "effect"
import { SessionStore } from "mcp-sessions"
import { layerOf, runRedis, runSql } from "../store/support/backstage.ts"
import { type StoreKind, startStore, type TestStore } from "../support/storeServers.ts"

const SIZES = [100_000, 1_000_000]
const EXPIRED = 100
const ROUNDS = 300
const WORST_RATIO = 3
const DAY = 86_400_000
const space = "bench"

/** Puts live records straight into the engine: one by one, a million would take many minutes. */
const load = async (server: TestStore, count: number): Promise<void> => {
  const version = randomUUID()
  const deadline = Date.now() + DAY
  if (server.kind !== "redis") {
    return runSql(
      server,
      `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})
      INSERT INTO mcp_sessions_v1 SELECT '${space}', CAST(n AS text), '${version}', ${deadline} + n, 0, '{}' FROM numbers`
    )
  }
  const keys = ["records", "deadlines", "ids"].map((part) => `mcp-sessions:{v1:${space}}:${part}`)
  const script = `for n = tonumber(ARGV[1]), ARGV[1] + 9999 do
    redis.call('HSET', KEYS[1], n, '${version} 0 {}')
    redis.call('ZADD', KEYS[2], ${deadline} + n, n)
    redis.call('ZADD', KEYS[3], 0, n)
  end`
  await runRedis(server, ["CONFIG", "SET", "auto-aof-rewrite-percentage", "0"])
  for (let from = 1; from <= count; from += 10_000) await runRedis(server, ["EVAL", script, "3", ...keys, `${from}`])
}

const filled = Effect.fnUntraced(function* (kind: StoreKind | "memory", size: number) {
  const server =
    kind === "memory"
      ? undefined
      : yield* Effect.acquireRelease(
          Effect.promise(() => startStore(kind)),
          ({ dispose }) => Effect.promise(dispose)
        )
  const layer = server ? layerOf(server, 60_000) : SessionStore.layerMemory({ capacity: Infinity })
  const store = Context.get(yield* Layer.build(layer), SessionStore)
  const create = (id: string, timeToLive: number) => store.create({ space, id, value: "{}", timeToLive })
  for (let n = 0; n < EXPIRED; n++) yield* create(`${(n * size) / EXPIRED}-expired`, 0)
  if (server) yield* Effect.promise(() => load(server, size))
  else for (let n = 1; n <= size; n++) yield* create(`${n}`, DAY + n)
  return store
})

/** A claim that lapses at once leaves the same records to be found again. */
const sweep = Effect.fnUntraced(function* (store: SessionStore.Service) {
  const started = performance.now()
  const records = yield* store.claim({ space, limit: 2 * EXPIRED, timeToLive: 0 })
  const elapsed = performance.now() - started
  assert.strictEqual(records.length, EXPIRED)
  return elapsed
})

const median = (values: ReadonlyArray<number>): number => values.toSorted((a, b) => a - b)[values.length >> 1]!

const measure = Effect.fnUntraced(function* (kind: StoreKind | "memory") {
  const stores = yield* Effect.forEach(SIZES, (size) => filled(kind, size))
  // The two sizes take turns, so that other load on the machine falls on both.
  const rounds = yield* Effect.forEach(Array(ROUNDS), () => Effect.forEach(stores, sweep))
  const [small, large] = SIZES.map((_, index) => median(rounds.map((round) => round[index]!))) as [number, number]
  const ratio = large / small
  console.log(`${kind.padEnd(8)} ${small.toFixed(3)} ms, then ${large.toFixed(3)} ms: ratio ${ratio.toFixed(2)}`)
  if (ratio > WORST_RATIO) process.exitCode = 1
}, Effect.scoped)

const kinds = process.argv.length > 2 ? process.argv.slice(2) : ["memory", "sqlite", "postgres", "redis"]
console.log(`Claiming ${EXPIRED} expired records among ${SIZES.join(", then among ")} (median of ${ROUNDS})`)
await Effect.runPromise(Effect.forEach(kinds as Array<StoreKind | "memory">, measure))
