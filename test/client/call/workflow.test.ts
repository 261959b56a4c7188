import { assert, describe, it } from "@effect/vitest"
import { Context, Deferred, Effect, Exit, Fiber, Schedule, Scope, Stream } from "effect"
import { Endpoint, Retry, type Session, SessionPool, SessionTerminated } from "mcp-sessions"
import { sdkServer } from "../../support/httpServer.ts"
import { advance, settle, until, withFake } from "../../support/pool.ts"

const alice = { principal: "alice" }
const bob = { principal: "bob" }

/** Work that does `first`, and then on its first attempt meets a lost session. */
const setUp = Effect.fnUntraced(function* (options: Partial<SessionPool.Options> = {}) {
  const made = yield* withFake(options)
  const counter = { attempts: 0 }
  const meetLoss = Effect.gen(function* () {
    const lease = yield* made.pool.lease(bob)
    if (counter.attempts === 1) yield* made.fake.forgetSessions
    yield* lease.ping()
  })
  const after = <E, R>(first: Effect.Effect<unknown, E, R>) =>
    Effect.suspend(() => {
      counter.attempts++
      return Effect.andThen(first, meetLoss)
    })
  return { ...made, counter, after }
})

const REPEATERS = {
  "Retry.workflow": (work: Effect.Effect<unknown, unknown, Scope.Scope>) => Retry.workflow(work),
  "Retry.onFreshSession": (work: Effect.Effect<unknown, unknown, Scope.Scope>) =>
    Effect.retry(Effect.scoped(work), Retry.onFreshSession)
}

type First = (pool: SessionPool.Service) => Effect.Effect<unknown, unknown, Scope.Scope>

const MAY_HAVE_RUN: Record<string, First> = {
  "a call on another lease": (pool) => Effect.flatMap(pool.lease(alice), (lease) => lease.callTool("count")),
  "a call on a handle": (pool) => pool.session(alice).callTool("count"),
  "a tool that failed": (pool) => Effect.ignore(pool.session(alice).callTool("fail")),
  "a call that got a JSON-RPC error": (pool) => Effect.ignore(pool.session(alice).callTool("unknown")),
  "a request of an unknown method": (pool) => Effect.ignore(pool.session(alice).request("orders/place")),
  "a call still in flight in a detached fiber": (pool) =>
    Effect.andThen(
      Effect.forkDetach(pool.session(alice).callTool("sleep", { seconds: 0.001 })),
      Effect.repeat(settle, { times: 5 })
    ),
  "a call that was interrupted in flight": (pool) =>
    Effect.raceFirst(pool.session(alice).callTool("sleep", { seconds: 30 }), Effect.repeat(settle, { times: 5 }))
}

const SAFE: Record<string, First> = {
  "a list": (pool) => pool.session(alice).listTools(),
  "a call marked idempotent": (pool) => pool.session(alice).callTool("count", {}, { idempotent: true }),
  "a call that was refused before it was sent": (pool) =>
    Effect.ignore(pool.session(alice).callTool("count", { n: 1n }))
}

describe.each(Object.entries(REPEATERS))("%s", (_, repeat) => {
  it.effect.each(Object.entries(MAY_HAVE_RUN))("does not repeat after %s", ([, first]) =>
    Effect.gen(function* () {
      const { pool, after, counter } = yield* setUp({ drainTimeout: 0 })
      assert.include(yield* Effect.flip(repeat(after(first(pool)))), { _tag: "SessionTerminated" })
      assert.strictEqual(counter.attempts, 1)
    })
  )

  it.effect.each(Object.entries(SAFE))("repeats after %s", ([, first]) =>
    Effect.gen(function* () {
      const { pool, after, counter } = yield* setUp()
      yield* repeat(after(first(pool)))
      assert.strictEqual(counter.attempts, 2)
    })
  )

  it.effect("counts a call on another pool", () =>
    Effect.gen(function* () {
      const { after } = yield* setUp()
      const other = yield* withFake()
      yield* Effect.flip(repeat(after(other.pool.session().callTool("count"))))
      assert.strictEqual(yield* other.runs, 1)
    })
  )

  it.effect("does not repeat when a handle with onLost: fail meets the loss after a call ran", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* setUp({ onLost: "fail" })
      const session = pool.session()
      const error = yield* Effect.flip(
        repeat(Effect.all([session.callTool("count"), fake.forgetSessions, session.ping()]))
      )
      assert.include(error, { _tag: "SessionTerminated" })
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("does not count the calls of onOpen", () =>
    Effect.gen(function* () {
      const { after, counter } = yield* setUp({ onOpen: ({ session }) => Effect.asVoid(session.callTool("count")) })
      yield* repeat(after(Effect.void))
      assert.strictEqual(counter.attempts, 2)
    })
  )

  it.effect("does not repeat for an attached session, which cannot come back", () =>
    Effect.gen(function* () {
      const { pool } = yield* setUp()
      const error = yield* Effect.flip(repeat(pool.session({ sessionId: "gone" }).ping()))
      assert.include(error, { reason: "attached" })
    })
  )
})

describe("Retry.onFreshSession", () => {
  it.effect("counts the scope of a lease, also when its call has an inner one", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* setUp()
      const work = Effect.gen(function* () {
        const [first, second] = [yield* pool.lease(alice), yield* pool.lease(bob)]
        yield* Effect.all([first.callTool("count"), fake.forgetSessions, Effect.scoped(second.ping())])
      })
      yield* Effect.flip(REPEATERS["Retry.onFreshSession"](work))
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("does not repeat where there is no scope to count in", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* setUp({ onLost: "fail" })
      const session = pool.session()
      const work = Effect.all([session.callTool("count"), fake.forgetSessions, session.ping()])
      const unscoped = Effect.updateContext(Effect.retry(work, Retry.onFreshSession), Context.omit(Scope.Scope))
      assert.include(yield* Effect.flip(unscoped), { _tag: "SessionTerminated" })
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("does not repeat when a handle's notifications meet the loss after a call ran", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* setUp({ onLost: "fail" })
      const session = pool.session()
      const work = Effect.andThen(session.callTool("count"), Stream.runHead(session.notifications))
      const running = yield* Effect.forkChild(Effect.flip(REPEATERS["Retry.onFreshSession"](work)))
      yield* settle
      yield* Effect.all([fake.down, fake.forgetSessions, fake.up])
      yield* advance("10 seconds")
      assert.include(yield* Fiber.join(running), { _tag: "SessionTerminated" })
      assert.strictEqual(yield* runs, 1)
    })
  )
})

describe("Retry.workflow", () => {
  it.effect("counts a call under an inner scope, and one in an inner workflow", () =>
    Effect.gen(function* () {
      for (const inner of [Effect.scoped, Retry.workflow]) {
        const { pool, after, runs } = yield* setUp()
        const charge = Effect.flatMap(pool.lease(alice), (lease) => lease.callTool("count"))
        yield* Effect.flip(Retry.workflow(after(inner(charge))))
        assert.strictEqual(yield* runs, 1)
      }
    })
  )

  it.effect("says why it did not repeat", () =>
    Effect.gen(function* () {
      const { pool, after } = yield* setUp()
      const error: any = yield* Effect.flip(Retry.workflow(after(pool.session(alice).callTool("count"))))
      assert.include(error, { _tag: "SessionTerminated", reason: "forgotten", completedCalls: 1 })
      assert.match(error.message, /forgotten the session.*was not repeated: 1 of its calls/)
      assert.notInclude(error.message, "can be sent")
    })
  )

  it.effect("repeats an inner workflow that has run nothing, whatever the outer one has", () =>
    Effect.gen(function* () {
      const { pool, after, runs, counter } = yield* setUp()
      yield* Retry.workflow(Effect.andThen(pool.session(alice).callTool("count"), Retry.workflow(after(Effect.void))))
      assert.deepStrictEqual([yield* runs, counter.attempts], [1, 2])
    })
  )

  it.effect("refuses a straggler of an attempt that met a loss", () =>
    Effect.gen(function* () {
      const { pool, after, runs } = yield* setUp()
      const go = yield* Deferred.make<void>()
      const stragglers: Array<Fiber.Fiber<unknown, unknown>> = []
      const charge = Effect.andThen(Deferred.await(go), pool.session(alice).callTool("count"))
      yield* Retry.workflow(after(Effect.map(Effect.forkDetach(charge), (fiber) => stragglers.push(fiber))))
      yield* Deferred.succeed(go, undefined)
      assert.include(yield* Effect.flip(Fiber.join(stragglers[0]!)), { _tag: "PoolClosed", reason: "closed" })
      yield* Fiber.join(stragglers[1]!)
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("refuses a straggler that was already waiting for a permit", () =>
    Effect.gen(function* () {
      const { after } = yield* setUp()
      const busy = yield* withFake({ maxConcurrency: 1 })
      yield* Effect.forkChild(busy.pool.session().callTool("sleep", { seconds: 5 }))
      yield* settle
      const stragglers: Array<Fiber.Fiber<unknown, unknown>> = []
      const queued = Effect.map(Effect.forkDetach(busy.pool.session().callTool("count")), (fiber) =>
        stragglers.push(fiber)
      )
      yield* Retry.workflow(after(Effect.andThen(queued, settle)))
      yield* advance("5 seconds")
      assert.deepStrictEqual((yield* Fiber.awaitAll(stragglers)).map(Exit.isSuccess), [false, true])
      assert.strictEqual(yield* busy.runs, 2)
    })
  )

  it.effect("counts a call that the attempt's finalizer makes", () =>
    Effect.gen(function* () {
      const { pool, after, runs } = yield* setUp()
      yield* Effect.flip(
        Retry.workflow(after(Effect.addFinalizer(() => Effect.orDie(pool.session(alice).callTool("count")))))
      )
      assert.strictEqual(yield* runs, 1)
    })
  )

  it.effect("does not count onOpen of a pool that is made inside it", () =>
    Effect.gen(function* () {
      const { fake, after, counter } = yield* setUp()
      const pool = SessionPool.make({
        endpoint: fake.endpoint,
        onOpen: ({ session }) => Effect.asVoid(session.callTool("count"))
      })
      yield* Retry.workflow(after(Effect.flatMap(pool, (pool) => pool.session().ping())))
      assert.strictEqual(counter.attempts, 2)
    })
  )

  it.live("counts the calls of a pool's handler, for a question that names no request", () =>
    Effect.gen(function* () {
      const server = yield* sdkServer()
      server.intercept = async ({ body, sessionId }: any) => {
        if (body?.params?.name !== "count") return
        await Effect.runPromise(until(() => server.seen.some(({ req }: any) => req.method === "GET")))
        await server.sessions.get(sessionId)?.server.server.listRoots()
      }
      let charges = 0
      const charge = (session: Session) => Effect.map(session.callTool("echo", { text: "charge" }), () => charges++)
      const pool = yield* SessionPool.make({
        endpoint: Endpoint.http(server.url),
        handlers: { roots: ({ session }) => Effect.as(charge(session), { roots: [] }) }
      })
      const work = Effect.gen(function* () {
        const lease = yield* pool.lease()
        yield* lease.callTool("count", {}, { idempotent: true })
        server.sessions.clear()
        yield* lease.ping()
      })
      assert.include(yield* Effect.flip(Retry.workflow(work, Schedule.recurs(1))), { _tag: "SessionTerminated" })
      assert.strictEqual(charges, 1)
    })
  )

  it.effect("asks its policy only about losses that are safe to repeat", () =>
    Effect.gen(function* () {
      const asked: Array<string> = []
      const always = Schedule.forever.pipe(
        Schedule.setInputType<SessionTerminated>(),
        Schedule.while(({ input }) => asked.push(input._tag) > 0)
      )
      const unsafe = yield* setUp()
      yield* Effect.flip(Retry.workflow(unsafe.after(unsafe.pool.session(alice).callTool("count")), always))
      assert.strictEqual(yield* Effect.flip(Retry.workflow(Effect.fail("other"), always)), "other")
      assert.deepStrictEqual(asked, [])
      yield* Retry.workflow((yield* setUp()).after(Effect.void), always)
      assert.deepStrictEqual(asked, ["SessionTerminated"])
    })
  )

  it.effect("gives up with the loss when its policy ends, and closes each attempt's scope", () =>
    Effect.gen(function* () {
      const loss = new SessionTerminated({ reason: "forgotten", message: "gone", completedCalls: 0 })
      let closed = 0
      const work = Effect.andThen(
        Effect.addFinalizer(() => Effect.sync(() => closed++)),
        Effect.fail(loss)
      )
      assert.strictEqual(yield* Effect.flip(Retry.workflow(work, Schedule.recurs(2))), loss)
      assert.strictEqual(closed, 3)
    })
  )
})
