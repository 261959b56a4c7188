import { assert, describe, it } from "@effect/vitest"
import { Effect, Exit, Fiber, References, Scope, Stream } from "effect"
import { TestClock } from "effect/testing"
import { Retry } from "mcp-sessions"
import { advance, settle, textOf, times, withFake } from "../../support/pool.ts"

const whoami = (session) => Effect.map(session.callTool("whoami"), textOf)
const bearer = (token: unknown) => ({ headers: { authorization: `Bearer ${token}` } })

describe("capacity", () => {
  it.effect("holds for 10,000 tokens through a pool of 100, and shutdown leaves none", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const { fake, another, states } = yield* withFake()
      const pool = yield* Scope.provide(another({ capacity: 100 }), scope)
      const tokens = Array.from({ length: 10_000 }, (_, n) => n)
      yield* Effect.forEach(tokens, (n) => whoami(pool.session(bearer(n))), { concurrency: 300 })
      yield* Scope.close(scope, Exit.void)
      let [open, peak] = [0, 0]
      for (const { method } of yield* fake.requests) {
        open += method === "initialize" ? 1 : method === "DELETE" ? -1 : 0
        peak = Math.max(peak, open)
      }
      assert.strictEqual(peak, 100)
      assert.deepStrictEqual(yield* states, Array(10_000).fill("deleted"))
    })
  )

  it.effect("makes a caller wait when all are busy, and then says which limit it met", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ capacity: 1, name: "search" })
      yield* pool.lease({ principal: "a" })
      const waiter = yield* Effect.forkChild(Effect.flip(pool.session({ principal: "b" }).ping()))
      yield* advance("29 seconds")
      assert.include(yield* pool.stats, { open: 1, busy: 1, idle: 0, waiting: 1 })
      yield* advance("1 second")
      const error = yield* Fiber.join(waiter)
      assert.include(error, { _tag: "PoolExhausted", reason: "capacity" })
      assert.match(error.message, /^search: .* 30000 ms/)
    })
  )
})

describe("permits", () => {
  it.effect("bound the calls on one session and in all, and go out in order", () =>
    Effect.gen(function* () {
      const { pool, runs, sent } = yield* withFake({ maxConcurrency: 3, maxConcurrencyPerSession: 2 })
      const sleep = (principal: string) =>
        times(4, (n) => pool.session({ principal }).callTool("sleep", { seconds: 1, n, principal }))
      const first = yield* Effect.forkChild(sleep("a"))
      yield* settle
      assert.strictEqual(yield* runs, 2)
      const second = yield* Effect.forkChild(sleep("b"))
      yield* settle
      assert.deepStrictEqual([yield* runs, (yield* pool.stats).waiting], [3, 5])
      yield* advance("4 seconds")
      yield* Fiber.joinAll([first, second])
      const order = (yield* sent("tools/call"))
        .map(({ params }: any) => params.arguments)
        .filter(({ principal }) => principal === "a")
      assert.deepStrictEqual(
        order.map(({ n }) => n),
        [0, 1, 2, 3]
      )
    })
  )

  it.effect("are refused past maxWaiters and acquireTimeout, and none is lost to an interruption", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ maxConcurrency: 1, maxWaiters: 2 })
      const session = pool.session()
      yield* session.ping()
      const running = yield* Effect.forkChild(session.callTool("sleep", { seconds: 50 }))
      const [quitter, late] = [
        yield* Effect.forkChild(session.ping()),
        yield* Effect.forkChild(Effect.flip(session.ping()))
      ]
      yield* settle
      assert.include(yield* Effect.flip(session.ping()), { _tag: "PoolExhausted", reason: "waiters" })
      yield* Fiber.interrupt(quitter)
      yield* advance("30 seconds")
      assert.include(yield* Fiber.join(late), { _tag: "PoolExhausted", reason: "concurrency" })
      yield* Fiber.interrupt(running)
      yield* session.ping()
      assert.include(yield* pool.stats, { busy: 0, waiting: 0 })
    })
  )

  it.effect("pass down a queue of 20,000 without growing the stack", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ maxConcurrency: 1 })
      yield* Effect.forkChild(pool.session().callTool("sleep", { seconds: 1 }))
      yield* settle
      const queue = yield* Effect.forkChild(times(20_000, () => pool.session().ping()))
      yield* advance("1 second")
      assert.lengthOf(yield* Fiber.join(queue), 20_000)
    })
  )
})

describe("time to live", () => {
  it.effect("ends an idle session with no further call, and a busy one never", () =>
    Effect.gen(function* () {
      const { pool, states } = yield* withFake({ idleTimeToLive: "1 minute", requestTimeout: "1 hour" })
      yield* pool.session({ principal: "idle" }).ping()
      const busy = yield* Effect.forkChild(pool.session({ principal: "busy" }).callTool("sleep", { seconds: 600 }))
      yield* advance("59 seconds")
      assert.deepStrictEqual(yield* states, ["open", "open"])
      yield* advance("9 minutes")
      assert.deepStrictEqual(yield* states, ["deleted", "open"])
      yield* advance("61 seconds")
      yield* Fiber.join(busy)
      assert.deepStrictEqual(yield* states, ["deleted", "deleted"])
    })
  )

  it.effect("replaces a session at maxLifetime, after its calls have finished", () =>
    Effect.gen(function* () {
      const { pool, states } = yield* withFake({ maxLifetime: "10 seconds" })
      const long = yield* Effect.forkChild(pool.session().callTool("sleep", { seconds: 15 }))
      yield* advance("11 seconds")
      const fresh = yield* whoami(pool.session())
      yield* advance("4 seconds")
      assert.notStrictEqual(textOf(yield* Fiber.join(long)), fresh)
      assert.deepStrictEqual(yield* states, ["deleted", "open"])
    })
  )

  it.effect("is one call or lease without pooling", () =>
    Effect.gen(function* () {
      const { pool, states } = yield* withFake({ pooling: false })
      assert.strictEqual(new Set(yield* times(2, () => whoami(pool.session()))).size, 2)
      const counts = yield* Effect.scoped(
        Effect.flatMap(pool.lease(), (lease) => times(2, () => lease.callTool("count")))
      )
      assert.deepStrictEqual(counts.map(textOf), ["1", "2"])
      yield* settle
      assert.deepStrictEqual(yield* states, ["deleted", "deleted", "deleted"])
    })
  )
})

describe("closing", () => {
  it.effect("by headers ends just that session, and closeAll just that principal's", () =>
    Effect.gen(function* () {
      const { pool, states } = yield* withFake()
      const chats = ["1", "2"].map((conversation) => ({ principal: "a", conversation }))
      for (const identity of [bearer(1), bearer(2), ...chats, { principal: 'a",' }])
        yield* pool.session(identity).ping()
      yield* pool.close({ headers: { Authorization: "Bearer 1" } })
      assert.deepStrictEqual(yield* states, ["deleted", "open", "open", "open", "open"])
      assert.include(yield* Effect.flip(pool.closeAll({ principal: undefined } as any)), { reason: "identity" })
      yield* pool.closeAll({ principal: "a" })
      assert.deepStrictEqual(yield* states, ["deleted", "open", "deleted", "deleted", "open"])
    })
  )

  it.effect("drains for drainTimeout, and what is still in flight may have run", () =>
    Effect.gen(function* () {
      const { pool, states, count } = yield* withFake()
      const quick = yield* Effect.forkChild(pool.session().callTool("sleep", { seconds: 3 }))
      const slow = yield* Effect.forkChild(Effect.flip(pool.session().callTool("sleep", { seconds: 30 })))
      yield* settle
      yield* pool.invalidate()
      const fresh = yield* whoami(pool.session())
      yield* advance("5 seconds")
      assert.notStrictEqual(textOf(yield* Fiber.join(quick)), fresh)
      assert.include(yield* Fiber.join(slow), { _tag: "OutcomeUnknown", reason: "closed" })
      assert.deepStrictEqual([yield* states, yield* count("notifications/cancelled")], [["deleted", "open"], 1])
    })
  )

  it.effect("gives a DELETE five seconds, and only logs its failure", () =>
    Effect.gen(function* () {
      const { fake, pool, logs } = yield* withFake()
      yield* pool.session().ping()
      yield* fake.failNext({ type: "hang", method: "DELETE" })
      const closing = yield* Effect.forkChild(pool.close())
      yield* advance("5 seconds")
      yield* Fiber.join(closing)
      assert.match(logs.join(), /could not be ended/)
    })
  )

  it.effect("ends a session whose handshake was abandoned, once the server names it", () =>
    Effect.gen(function* () {
      const { fake, pool, states } = yield* withFake({ pooling: false })
      yield* fake.failNext({ type: "delay", method: "initialize", duration: 500 })
      const call = yield* Effect.forkChild(pool.session().ping())
      yield* settle
      yield* Fiber.interrupt(call)
      yield* advance(500)
      assert.deepStrictEqual(yield* states, ["deleted"])
    })
  )

  it.effect("the pool wakes a call that is backing off, ends its streams, and leaves no timer", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const { fake, another } = yield* withFake()
      const pool = yield* Scope.provide(another({ retain: "1 hour", maxLifetime: "1 day" }), scope)
      const streams = yield* Effect.forkChild(Stream.runDrain(Stream.merge(pool.events, pool.session().notifications)))
      yield* fake.failNext({ type: "status", status: 429, headers: { "Retry-After": "8" } })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().ping()))
      yield* settle
      yield* Scope.close(scope, Exit.void)
      assert.strictEqual((yield* Fiber.join(call))._tag, "PoolClosed")
      yield* Fiber.join(streams)
      assert.strictEqual((yield* Effect.flip(pool.session().ping()))._tag, "PoolClosed")
      assert.isEmpty(yield* TestClock.testClockWith((clock: any) => Effect.succeed(clock.stateUnsafe().sleeps)))
    })
  )

  it.effect("the pool ends a call that waits for a callback, though no timer is left to do so", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const steps = ({ progress }) => Effect.as(progress({ progress: 1 }), "done")
      const { another } = yield* withFake({}, { tools: { steps } })
      const headers = ({ principal }) => (principal ? Effect.never : {})
      const pool = yield* Scope.provide(another({ headers }), scope)
      const unsent = Effect.flip(pool.session({ principal: "slow" }).ping())
      const answered = pool.session().callTool("steps", {}, { onProgress: () => Effect.never })
      const calls = yield* Effect.forkChild(Effect.all([unsent, answered], { concurrency: 2 }))
      yield* settle
      yield* Scope.close(scope, Exit.void)
      yield* settle
      assert.isDefined(calls.pollUnsafe())
      const [error, result] = yield* Fiber.join(calls)
      assert.deepStrictEqual([error._tag, textOf(result), (yield* unsent)._tag], ["PoolClosed", "done", "PoolClosed"])
    })
  )
})

describe("a lease", () => {
  it.effect("is run again on a fresh session only if nothing unsafe had run", () =>
    Effect.gen(function* () {
      const { fake, pool, runs } = yield* withFake()
      const workflow = (first: (lease) => Effect.Effect<unknown, unknown>) => {
        let attempts = 0
        return Effect.gen(function* () {
          const lease = yield* pool.lease()
          yield* first(lease)
          if (attempts++ === 0) yield* fake.forgetSessions
          yield* times(3, () => lease.callTool("count"))
          return attempts
        }).pipe(Effect.scoped, Effect.retry(Retry.onFreshSession))
      }
      assert.strictEqual(yield* workflow((lease) => lease.listTools()), 2)
      assert.strictEqual(yield* runs, 3)
      const error = yield* Effect.flip(workflow((lease) => Effect.ignore(lease.callTool("fail"))))
      assert.include(error, { _tag: "SessionTerminated", completedCalls: 1 })
    })
  )

  it.effect("counts a sibling that is still in flight as completed", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake()
      const lease = yield* pool.lease()
      const sibling = yield* Effect.forkChild(lease.callTool("sleep", { seconds: 30 }))
      yield* settle
      yield* fake.forgetSessions
      const failing = yield* Effect.forkChild(Effect.flip(lease.ping()))
      yield* advance("1 second")
      assert.include(yield* Fiber.join(failing), { _tag: "SessionTerminated", completedCalls: 1 })
      yield* Fiber.interrupt(sibling)
    })
  )

  it.effect("is not run again when its notifications are the first to meet the loss", () =>
    Effect.gen(function* () {
      const { fake, pool, runs } = yield* withFake()
      const workflow = Effect.gen(function* () {
        const lease = yield* pool.lease()
        yield* lease.callTool("count")
        yield* Effect.timeout(Stream.runHead(lease.notifications), "5 seconds")
      }).pipe(Effect.scoped, Effect.retry(Retry.onFreshSession), Effect.flip)
      const running = yield* Effect.forkChild(workflow)
      yield* settle
      yield* Effect.all([fake.down, fake.forgetSessions, fake.up])
      yield* advance("10 seconds")
      assert.strictEqual(yield* runs, 1)
      assert.include(yield* Fiber.join(running), { _tag: "SessionTerminated", completedCalls: 1 })
    })
  )

  it.effect("cannot be used after its scope", () =>
    Effect.gen(function* () {
      const lease = yield* Effect.scoped((yield* withFake()).pool.lease())
      assert.include(yield* Effect.flip(lease.ping()), { _tag: "PoolClosed", reason: "closed" })
    })
  )
})

describe("streams", () => {
  it.effect("give each opened session its closed, wherever its first caller is interrupted", () =>
    Effect.gen(function* () {
      const { pool } = yield* Effect.provideService(withFake(), References.MaxOpsBeforeYield, 3)
      for (let turns = 0; turns < 200; turns++) {
        const caller = yield* Effect.forkChild(pool.session({ principal: `user ${turns}` }).ping())
        yield* Effect.repeat(Effect.yieldNow, { times: turns })
        yield* Fiber.interrupt(caller)
      }
      yield* pool.closeAll()
      const { opened, closed } = (yield* pool.stats).totals
      assert.isAbove(opened, 0)
      assert.strictEqual(closed, opened)
    })
  )

  it.effect("tell each session's life, with its reasons", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake()
      const events = yield* Effect.forkChild(Stream.runCollect(Stream.take(pool.events, 5)))
      yield* settle
      const session = pool.session({ principal: "a", conversation: "c" })
      yield* session.ping()
      yield* fake.forgetSessions
      yield* session.ping()
      yield* advance("15 minutes")
      const told = (yield* Fiber.join(events)).map(
        (e) => `${e.generation} ${e.type} ${e.reason} ${e.principal}/${e.conversation}`
      )
      assert.sameMembers(told, [
        "1 opened fresh a/c",
        "1 lost forgotten a/c",
        "1 closed lost a/c",
        "2 opened fresh a/c",
        "2 closed idle a/c"
      ])
    })
  )

  it.effect("of notifications follow the identity across a restart, and end at close", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake()
      const heard = yield* Effect.forkChild(Stream.runCollect(pool.session().notifications))
      yield* settle
      yield* fake.notify({ method: "notifications/first" })
      yield* Effect.all([fake.down, fake.forgetSessions, fake.up])
      yield* advance("1 second")
      yield* fake.notify({ method: "notifications/second" })
      yield* pool.close()
      assert.deepStrictEqual(
        (yield* Fiber.join(heard)).map(({ method }) => method),
        ["notifications/first", "notifications/second"]
      )
    })
  )
})
