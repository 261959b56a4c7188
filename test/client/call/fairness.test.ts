import { assert, describe, it } from "@effect/vitest"
import { Clock, Effect, Fiber } from "effect"
import type { SessionPool } from "mcp-sessions"
import { advance, never, settle, textOf, times, withFake } from "../../support/pool.ts"
import { withScript } from "../../support/scripted.ts"

const start = <A, E>(effect: Effect.Effect<A, E>) => Effect.tap(Effect.forkChild(effect), () => settle)

const sleep = (pool: SessionPool.Service, principal: string, conversation: unknown, seconds: number) =>
  pool.session({ principal, conversation: `${conversation}` }).callTool("sleep", { seconds })

const holders = (pool: SessionPool.Service) =>
  Effect.map(pool.sessions, (all) => all.map(({ principal, conversation }) => `${principal} ${conversation}`))

/** A pool whose tool `work` takes a second, and records the order in which the server got its calls. */
const withOrder = Effect.fnUntraced(function* (options: Partial<SessionPool.Options>) {
  const order: Array<unknown> = []
  const tools = { work: ({ args }) => Effect.as(Effect.sleep(order.push(args.label) && 1000), "") }
  const { pool } = yield* withFake({ ...options, drainTimeout: 0 }, { tools })
  const work = (label: string) =>
    start(pool.session({ principal: label[0]!, conversation: label }).callTool("work", { label }))
  return { order, work }
})

describe("waiting callers", () => {
  it.effect("of twenty principals wait at most two turns of a permit, while another floods the pool", () =>
    Effect.gen(function* () {
      const turn = 1000
      const { pool } = yield* withFake({ maxConcurrency: 16, acquireTimeout: "1 hour", drainTimeout: 0 })
      yield* start(times(256, (n) => sleep(pool, "flood", n % 4, 1)))
      const waits: Array<number> = []
      const nowAndThen = Effect.fnUntraced(function* (n: number) {
        for (const pause of [0, 1300 + n * 50, 2100]) {
          yield* Effect.sleep(pause)
          const askedAt = yield* Clock.currentTimeMillis
          yield* sleep(pool, `user ${n}`, 0, 1)
          waits.push((yield* Clock.currentTimeMillis) - askedAt - turn)
        }
      })
      yield* start(times(20, nowAndThen))
      for (let step = 0; step < 130; step++) yield* advance(100)
      assert.lengthOf(waits, 60)
      assert.isAtMost(Math.max(...waits), 2 * turn)
      assert.isAbove((yield* pool.stats).waiting, 0, "the flood outlasts the others")
    })
  )

  it.effect.each([
    ["a permit", { maxConcurrency: 1 }],
    ["a place", { capacity: 1 }]
  ] as const)("get %s in turn by principal, and in order within one", ([, options]) =>
    Effect.gen(function* () {
      const { order, work } = yield* withOrder(options)
      yield* Effect.forEach(["a1", "a2", "a3", "a4", "b1", "b2", "c1"], work)
      for (let step = 0; step < 7; step++) yield* advance("1 second")
      assert.deepStrictEqual(order, ["a1", "a2", "b1", "c1", "a3", "b2", "a4"])
    })
  )
})

describe("a hundred handshakes of one principal that hang", () => {
  const hanging = Effect.gen(function* () {
    const server = yield* withFake({ retry: never, drainTimeout: 0 })
    yield* times(64, () => server.fake.failNext({ type: "hang", method: "initialize" }))
    yield* start(times(100, (n) => Effect.ignore(sleep(server.pool, "flood", n, 0))))
    yield* settle
    assert.strictEqual(yield* server.count("initialize"), 64)
    return server
  })

  it.effect("hold up nobody else's", () =>
    Effect.gen(function* () {
      const { pool } = yield* hanging
      yield* times(20, (n) => pool.session({ principal: `user ${n}` }).ping())
      yield* advance("1 second")
    })
  )

  it.effect("are no outage for others when they time out", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* hanging
      yield* advance("1 minute")
      yield* fake.failNext({ type: "delay", method: "initialize", duration: "1 second" })
      yield* start(pool.session({ principal: "slow" }).ping())
      yield* pool.session({ principal: "bob" }).ping()
      yield* advance("1 second")
    })
  )
})

describe("principals whose handshakes the server fails, and who keep calling", () => {
  it.effect("leave another principal a turn at probing, with no more probes than before", () =>
    Effect.gen(function* () {
      const { pool, sent } = yield* withScript(
        ({ method, headers, response }) =>
          method === "initialize" && headers.authorization !== "bob" && response.send(500),
        { headers: ({ principal }) => ({ authorization: principal! }), drainTimeout: 0 }
      )
      const keepCalling = (principal: string, n: number) =>
        Effect.forever(Effect.ignore(pool.session({ principal, conversation: `${n}` }).ping()))
      yield* start(times(40, (n) => keepCalling(n % 2 ? "alice" : "carol", n)))
      for (let step = 0; step < 20; step++) yield* advance(500)
      const before = sent("initialize").length
      for (let step = 0; step < 12; step++) yield* advance(500)
      assert.isAtMost(sent("initialize").length - before, 4)
      const bob = yield* start(pool.session({ principal: "bob" }).ping())
      for (let step = 0; step < 4; step++) yield* advance(500)
      assert.strictEqual(bob.pollUnsafe()?._tag, "Success")
    })
  )
})

describe("perPrincipal.concurrency", () => {
  it.effect("holds a principal back across its sessions, and nobody else", () =>
    Effect.gen(function* () {
      const { order, work } = yield* withOrder({ perPrincipal: { concurrency: 2 } })
      yield* Effect.forEach(["a1", "a2", "a3", "b1"], work)
      assert.deepStrictEqual(order, ["a1", "a2", "b1"])
      yield* advance("1 second")
      assert.deepStrictEqual(order, ["a1", "a2", "b1", "a3"])
    })
  )

  it.effect("is named when the wait ends, and the wait leaves nothing behind", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ perPrincipal: { concurrency: 1 }, acquireTimeout: "1 second" })
      yield* start(sleep(pool, "alice", 1, 2))
      const late = yield* start(Effect.flip(sleep(pool, "alice", 2, 0)))
      yield* advance("2 seconds")
      const error = yield* Fiber.join(late)
      assert.include(error, { _tag: "PoolExhausted", reason: "concurrency" })
      assert.include(error.message, "perPrincipal.concurrency")
      yield* pool.session({ principal: "alice" }).ping()
    })
  )
})

describe("perPrincipal.sessions", () => {
  it.effect("makes the principal's own least recently used session give way", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ perPrincipal: { sessions: 2 } })
      yield* sleep(pool, "bob", 1, 0)
      for (const conversation of [1, 2, 1, 3]) yield* sleep(pool, "alice", conversation, 0)
      assert.deepStrictEqual(yield* holders(pool), ["bob 1", "alice 1", "alice 3"])
    })
  )

  it.effect("makes its caller wait while all are busy, and costs nobody else a session", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ perPrincipal: { sessions: 1 }, capacity: 2, acquireTimeout: "3 seconds" })
      yield* sleep(pool, "bob", 1, 0)
      yield* start(sleep(pool, "alice", 1, 2))
      yield* start(sleep(pool, "alice", 2, 5))
      const late = yield* start(Effect.flip(sleep(pool, "alice", 3, 0)))
      yield* advance("2 seconds")
      yield* advance("1 second")
      assert.include((yield* Fiber.join(late)).message, "perPrincipal.sessions")
      assert.deepStrictEqual(yield* holders(pool), ["bob 1", "alice 2"])
      yield* advance("4 seconds")
    })
  )

  it.effect("with no acquireTimeout refuses at once, unless an idle session can give way", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ perPrincipal: { sessions: 1 }, acquireTimeout: 0 })
      yield* start(sleep(pool, "alice", 1, 1))
      assert.include(yield* Effect.flip(sleep(pool, "alice", 2, 0)), { _tag: "PoolExhausted", reason: "capacity" })
      yield* advance("1 second")
      yield* sleep(pool, "alice", 2, 0)
    })
  )

  it.effect("and concurrency do not apply to callers without a principal", () =>
    Effect.gen(function* () {
      const { pool, runs } = yield* withFake({ perPrincipal: { sessions: 1, concurrency: 1 } })
      yield* start(times(3, (n) => pool.session({ conversation: `${n}` }).callTool("sleep", { seconds: 1 })))
      yield* settle
      assert.strictEqual(yield* runs, 3)
      yield* advance("1 second")
    })
  )
})

describe("evictAfter", () => {
  it.effect.each([[{ capacity: 1 }], [{ perPrincipal: { sessions: 1 } }]])(
    "keeps a session for that long after its last use, under %j",
    ([limit]) =>
      Effect.gen(function* () {
        const { pool } = yield* withFake({ ...limit, evictAfter: "10 seconds" })
        const first = pool.session({ principal: "alice", conversation: "1" })
        yield* first.callTool("count")
        const newcomer = yield* start(sleep(pool, "alice", 2, 0))
        yield* advance("9 seconds")
        assert.strictEqual(textOf(yield* first.callTool("count")), "2")
        yield* advance("9 seconds")
        assert.deepStrictEqual(yield* holders(pool), ["alice 1"])
        yield* advance("1 second")
        yield* Fiber.join(newcomer)
        assert.deepStrictEqual(yield* holders(pool), ["alice 2"])
      })
  )

  it.effect("is named when a newcomer's wait ends, and does not lengthen idleTimeToLive", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ capacity: 1, evictAfter: "1 hour" })
      yield* sleep(pool, "alice", 1, 0)
      const late = yield* start(Effect.flip(sleep(pool, "bob", 1, 0)))
      yield* advance("15 minutes")
      assert.include((yield* Fiber.join(late)).message, "evictAfter")
      assert.isEmpty(yield* pool.sessions)
    })
  )
})
