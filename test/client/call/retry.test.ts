import { assert, describe, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Schedule, Schema } from "effect"
import type { Retry } from "mcp-sessions"
import { advance, never, settle, textOf, times, withFake } from "../../support/pool.ts"

/** Runs an effect while the clock advances, and gives its result and when it came. */
const timed = Effect.fnUntraced(function* <A, E>(effect: Effect.Effect<A, E>, limit: any = "2 minutes") {
  const start = yield* Clock.currentTimeMillis
  const fiber = yield* Effect.forkChild(
    Effect.zip(
      effect,
      Effect.map(Clock.currentTimeMillis, (now) => now - start)
    )
  )
  yield* advance(limit)
  return yield* Fiber.join(fiber)
})

describe("a call whose outcome is unknown", () => {
  it.effect("is not repeated, unless it is a read or marked idempotent", () =>
    Effect.gen(function* () {
      const { fake, pool, runs } = yield* withFake()
      yield* fake.failNext({ type: "cut" })
      assert.include(yield* Effect.flip(pool.session().callTool("count")), { _tag: "OutcomeUnknown", reason: "cut" })
      assert.strictEqual(yield* runs, 1)
      yield* fake.failNext({ type: "cut" })
      assert.strictEqual(textOf((yield* timed(pool.session().callTool("count", {}, { idempotent: true })))[0]), "3")
      yield* fake.failNext({ type: "status", status: 502 })
      assert.isNotEmpty((yield* timed(pool.session().listTools()))[0])
    })
  )

  it.effect("is never reported as not run because its repeat did not", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake()
      yield* fake.failNext({ type: "cut" })
      yield* fake.failNext({ type: "status", status: 401 })
      const [error]: any = yield* timed(Effect.flip(pool.session().callTool("count", {}, { idempotent: true })))
      assert.deepStrictEqual([error._tag, error.cause._tag], ["OutcomeUnknown", "Unauthorized"])
    })
  )
})

describe("a rejection", () => {
  it.effect("or a tool's error is never repeated, and keeps the session", () =>
    Effect.gen(function* () {
      const { pool, count } = yield* withFake()
      const options = { idempotent: true }
      const failed: any = yield* Effect.flip(pool.session().callTool("fail", {}, options))
      assert.deepStrictEqual([failed._tag, textOf(failed.result)], ["ToolError", "Session not found"])
      assert.include(yield* Effect.flip(pool.session().callTool("nope", {}, options)), {
        _tag: "RequestError",
        code: -32602
      })
      const schema = Schema.Struct({ n: Schema.Number })
      assert.include(yield* Effect.flip(pool.session().callTool("count", {}, { ...options, schema })), {
        _tag: "InvalidResult",
        reason: "schema"
      })
      assert.deepStrictEqual([yield* count("tools/call"), yield* count("initialize")], [3, 1])
    })
  )
})

describe("timeouts", () => {
  it.effect("count silence, cancel the request and keep the session", () =>
    Effect.gen(function* () {
      const { pool, count, states } = yield* withFake()
      const [error, after] = yield* timed(Effect.flip(pool.session().callTool("sleep", { seconds: 100 })))
      assert.include(error, { _tag: "OutcomeUnknown", reason: "timeout" })
      assert.deepStrictEqual([after, yield* count("notifications/cancelled"), yield* states], [60_000, 1, ["open"]])
    })
  )

  it.effect("are reset by progress, up to totalTimeout", () =>
    Effect.gen(function* () {
      const tick = ({ progress }) => Effect.forever(Effect.delay(progress({ progress: 1 }), "50 seconds"))
      const { pool } = yield* withFake({}, { tools: { tick } })
      const [error, after] = yield* timed(Effect.flip(pool.session().callTool("tick")), "1 hour")
      assert.deepStrictEqual([error._tag, after], ["OutcomeUnknown", 30 * 60_000])
    })
  )

  it.effect("are paused by a running handler", () =>
    Effect.gen(function* () {
      const ask = ({ ask }) => Effect.andThen(ask("roots/list"), Effect.never)
      const { pool } = yield* withFake(
        { handlers: { roots: () => Effect.delay(Effect.succeed({ roots: [] }), "150 seconds") } },
        { tools: { ask } }
      )
      assert.strictEqual((yield* timed(Effect.flip(pool.session().callTool("ask")), "1 hour"))[1], 210_000)
    })
  )

  it.effect("before the request was sent say that it did not run", () =>
    Effect.gen(function* () {
      const { pool, runs } = yield* withFake({ onOpen: () => Effect.sleep("1 minute") })
      const [error, after] = yield* timed(Effect.flip(pool.session().callTool("count", {}, { timeout: "3 seconds" })))
      assert.include(error, { _tag: "Unavailable", reason: "timeout" })
      assert.deepStrictEqual([after, yield* runs], [3000, 0])
    })
  )
})

describe("the retry policy", () => {
  it.effect("goes at once to the first fresh session", () =>
    Effect.gen(function* () {
      const { fake, pool, count, runs } = yield* withFake()
      yield* pool.session().ping()
      yield* fake.forgetSessions
      yield* times(50, () => pool.session().callTool("count"))
      assert.deepStrictEqual([yield* count("initialize"), yield* runs], [2, 50])
    })
  )

  it.effect("honours Retry-After whatever the schedule, and gives up at once if that is too far off", () =>
    Effect.gen(function* () {
      const { fake, pool, another } = yield* withFake()
      const busy = (seconds: string) =>
        fake.failNext({ type: "status", status: 429, headers: { "retry-after": seconds } })
      yield* busy("3")
      assert.strictEqual(
        (yield* timed((yield* another({ retry: Schedule.forever })).session().callTool("count")))[1],
        3000
      )
      yield* busy("120")
      assert.include(yield* Effect.flip(pool.session().callTool("count")), {
        _tag: "Unavailable",
        reason: "rate-limited",
        retryAfter: 120_000
      })
    })
  )

  it.effect("is asked only about what is safe to repeat", () =>
    Effect.gen(function* () {
      const asked: Array<string> = []
      const retry = Schedule.recurs(3).pipe(
        Schedule.setInputType<Retry.Repeatable>(),
        Schedule.tap(({ input }) => Effect.sync(() => asked.push(input._tag)))
      )
      const { fake, pool } = yield* withFake({ retry })
      for (const status of [429, 404, 500]) yield* fake.failNext({ type: "status", status })
      const [error] = yield* timed(Effect.flip(pool.session().callTool("count")))
      assert.deepStrictEqual([asked, error._tag], [["Unavailable", "SessionTerminated"], "OutcomeUnknown"])
    })
  )

  it.effect("does not hide a loss with onLost: fail, even one found in the background", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake({ onLost: "fail" })
      yield* pool.session().callTool("count")
      yield* Effect.all([fake.down, fake.forgetSessions, fake.up])
      yield* advance("1 second")
      assert.strictEqual((yield* pool.stats).totals.lost, 1)
      assert.strictEqual((yield* Effect.flip(pool.session().callTool("count")))._tag, "SessionTerminated")
      assert.strictEqual(textOf(yield* pool.session().callTool("count")), "1")
    })
  )
})

describe("an endpoint that is down", () => {
  it.effect("fails calls after about ten seconds, logs once, and is tried again later", () =>
    Effect.gen(function* () {
      const { fake, pool, logs } = yield* withFake()
      yield* fake.down
      const [errors, after] = yield* timed(
        times(100, (n) => Effect.flip(pool.session({ principal: `${n}` }).ping())),
        "30 seconds"
      )
      assert.deepStrictEqual(
        [...new Set(errors.map((error) => `${error._tag} ${error.reason}`))],
        ["Unavailable connect"]
      )
      assert.closeTo(after, 11_000, 1500)
      assert.lengthOf(logs, 1)
      yield* fake.up
      yield* timed(
        times(100, (n) => pool.session({ principal: `${n}` }).ping()),
        "3 seconds"
      )
    })
  )

  it.effect("gets one probe at a time from 200 users, not a storm", () =>
    Effect.gen(function* () {
      const { fake, pool, count, logs } = yield* withFake()
      yield* times(5000, () => fake.failNext({ type: "status", status: 502, method: "initialize" }))
      yield* timed(
        times(200, (n) => Effect.flip(pool.session({ principal: `${n}` }).ping())),
        "30 seconds"
      )
      assert.isBelow(yield* count("initialize"), 20)
      assert.lengthOf(logs, 1)
    })
  )

  it.effect("is not inferred from one user's 401, 429 or 500", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake({ retry: never })
      for (const status of [401, 429, 500]) {
        yield* fake.failNext({ type: "status", status, method: "initialize" })
        yield* Effect.flip(pool.session({ principal: `bad ${status}` }).ping())
        yield* pool.session({ principal: `good ${status}` }).ping()
      }
      assert.strictEqual((yield* pool.stats).open, 3)
    })
  )

  it.effect("leaves nothing behind when a retrying call is interrupted", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake()
      yield* fake.down
      const call = yield* Effect.forkChild(pool.session().ping())
      yield* advance("3 seconds")
      yield* Fiber.interrupt(call)
      yield* Effect.andThen(settle, fake.up)
      yield* advance("1 minute")
      assert.isEmpty(yield* fake.requests)
      assert.include(yield* pool.stats, { open: 0, waiting: 0 })
      yield* pool.session().ping()
    })
  )
})

describe("a server with no affinity", () => {
  it.effect("draws a few handshakes from 50 callers, one warning, and an error that says why", () =>
    Effect.gen(function* () {
      const { fake, pool, count, logs } = yield* withFake()
      yield* times(5000, () => fake.failNext({ type: "status", status: 404, method: "tools/call" }))
      const [errors] = yield* timed(
        times(50, () => Effect.flip(pool.session().callTool("count"))),
        "30 seconds"
      )
      assert.deepStrictEqual([...new Set(errors.map((error) => error.reason))], ["no-affinity"])
      assert.isBelow(yield* count("initialize"), 15)
      assert.lengthOf(logs, 1)
      assert.match(logs[0], /affinity/)
    })
  )

  it.effect("is not inferred from restarts", () =>
    Effect.gen(function* () {
      const { fake, pool, logs } = yield* withFake()
      yield* Effect.repeat(Effect.andThen(pool.session().ping(), fake.forgetSessions), { times: 10 })
      assert.isEmpty(logs)
    })
  )
})
