import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Option, Stream } from "effect"
import { advance, settle, withFake } from "../../support/pool.ts"
import { HELLO, withScript } from "../../support/scripted.ts"

const CHANGED = { method: "notifications/tools/list_changed" }

/** A session whose GET stream has worked and is then cut, and whose next GETs are refused. */
const refusedAfterCut = Effect.fnUntraced(function* (
  refusals: ReadonlyArray<object>,
  ...setUp: Parameters<typeof withFake>
) {
  const made = yield* withFake(...setUp)
  const heard = yield* Effect.forkChild(Stream.runHead(made.pool.session({ principal: "a" }).notifications))
  yield* advance(0)
  for (const refusal of refusals) yield* made.fake.failNext({ type: "status", method: "GET", ...refusal } as any)
  yield* Effect.all([made.fake.down, made.fake.up])
  const isHearing = Effect.map(
    Effect.andThen(made.fake.notify(CHANGED), settle),
    () => heard.pollUnsafe() !== undefined
  )
  return { ...made, isHearing }
})

describe("a GET stream that drops", () => {
  it.effect.each([400, 401, 403, 409, 410, 429, 502])(
    "is tried again through many refusals with %i, with one warning",
    (status) =>
      Effect.gen(function* () {
        const { isHearing, logs, count } = yield* refusedAfterCut(Array(10).fill({ status }))
        yield* advance("2 seconds")
        assert.isBelow(yield* count("GET"), 8)
        yield* advance("2 minutes")
        assert.isTrue(yield* isHearing)
        assert.lengthOf(logs, 1)
        assert.include(logs[0], `HTTP ${status}`)
      })
  )

  it.effect("is tried again after a page that is no stream", () =>
    Effect.gen(function* () {
      const { isHearing } = yield* refusedAfterCut([{ status: 200, body: "<html>Maintenance</html>" }])
      yield* advance("1 second")
      assert.isTrue(yield* isHearing)
    })
  )

  it.effect.each([
    ["Retry-After", [{ status: 429, headers: { "retry-after": "600" } }]],
    ["retry", [{ status: 200, headers: { "content-type": "text/event-stream" }, body: "retry: 600000\n\n" }]]
  ] as const)("is tried no sooner than %s asks", ([, refusals]) =>
    Effect.gen(function* () {
      const { isHearing, count } = yield* refusedAfterCut(refusals)
      yield* advance("599 seconds")
      assert.strictEqual(yield* count("GET"), 2)
      yield* advance("2 seconds")
      assert.isTrue(yield* isHearing)
    })
  )

  it.effect("has its expired credentials refreshed for a reader, each time", () =>
    Effect.gen(function* () {
      let valid = "Bearer 0"
      const options = {
        headers: () => ({ authorization: "Bearer 0" }),
        onUnauthorized: () => ({ authorization: valid })
      }
      const { isHearing, fake } = yield* refusedAfterCut([], options, {
        authorize: ({ headers }) => headers.authorization === valid
      })
      for (valid of ["Bearer 1", "Bearer 2"]) {
        yield* Effect.all([fake.down, fake.up])
        yield* advance("15 seconds")
      }
      assert.isTrue(yield* isHearing)
    })
  )

  it.effect.each([408, 423, 429, 503])("is asked for again if the very first GET is refused with %i", (status) =>
    Effect.gen(function* () {
      const { pool, fake, count } = yield* withFake()
      yield* fake.failNext({ type: "status", method: "GET", status })
      yield* pool.session().ping()
      yield* advance("5 minutes")
      assert.strictEqual(yield* count("GET"), 2)
    })
  )

  it.effect.each([400, 405])("is not asked for again at a server that has none, and says %i", (status) =>
    Effect.gen(function* () {
      const { pool, fake, count, logs } = yield* withFake()
      yield* fake.failNext({ type: "status", method: "GET", status })
      yield* pool.session().ping()
      yield* advance("5 minutes")
      assert.deepStrictEqual([yield* count("GET"), logs], [1, []])
    })
  )
})

describe("the first call of a session", () => {
  it.effect("is sent once the GET stream is open, so that nothing on it is lost", () =>
    Effect.gen(function* () {
      const { pool, fake, runs } = yield* withFake()
      yield* fake.failNext({ type: "delay", method: "GET", duration: 200 })
      const call = yield* Effect.forkChild(pool.session().callTool("count"))
      yield* advance(199)
      assert.strictEqual(yield* runs, 0)
      yield* advance(1)
      yield* Fiber.join(call)
    })
  )

  it.effect("waits half a second for a GET that never answers, and the next session's does not wait", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      for (const _ of [1, 2]) yield* fake.failNext({ type: "hang", method: "GET" })
      const first = yield* Effect.forkChild(pool.session({ principal: "a" }).callTool("count"))
      yield* advance(500)
      yield* Fiber.join(first)
      yield* pool.session({ principal: "b" }).callTool("count")
    })
  )
})

describe("onNotification", () => {
  it.effect("hears every session in order, goes on after a failure, and holds none open", () =>
    Effect.gen(function* () {
      const heard: Array<string> = []
      const { pool, fake, logs } = yield* withFake({
        idleTimeToLive: "1 minute",
        onNotification: ({ notification: { method }, identity }) =>
          method === "bad"
            ? Effect.fail("oops")
            : Effect.delay(
                Effect.sync(() => heard.push(`${identity.principal} ${method}`)),
                method === "1" ? 100 : 0
              )
      })
      for (const principal of ["a", "b"]) yield* pool.session({ principal }).ping()
      for (const method of ["1", "bad", "2"]) yield* fake.notify({ method })
      yield* advance("1 minute")
      assert.deepStrictEqual(
        heard.filter((each) => each.startsWith("a")),
        ["a 1", "a 2"]
      )
      assert.deepStrictEqual([heard.length, logs.length, (yield* pool.stats).open], [4, 1, 0])
    })
  )

  it.effect("hears a session that was resumed", () =>
    Effect.gen(function* () {
      const heard: Array<string> = []
      const { pool, fake } = yield* withFake({
        retain: "1 hour",
        idleTimeToLive: 1000,
        onNotification: ({ notification }) => heard.push(notification.method)
      })
      yield* pool.session().ping()
      yield* advance(1000)
      yield* pool.session().ping()
      yield* Effect.andThen(fake.notify(CHANGED), settle)
      assert.deepStrictEqual([(yield* pool.stats).totals.resumed, heard], [1, [CHANGED.method]])
    })
  )
})

describe("what a server says during the handshake", () => {
  it.effect("reaches onNotification, before what it says later", () =>
    Effect.gen(function* () {
      const heard: Array<string> = []
      const { session } = yield* withScript(
        ({ method, id, response }) => {
          if (method !== "initialize" && method !== "ping") return false
          response.sendEvent({ method: `during ${method}` })
          return response.answer({ id, result: HELLO })
        },
        { onNotification: ({ notification }) => heard.push(notification.method) }
      )
      yield* Effect.andThen(session.ping(), settle)
      assert.deepStrictEqual(heard, ["during initialize", "during ping"])
    })
  )

  it.effect("can be read by a handler that runs then", () =>
    Effect.gen(function* () {
      let heard: unknown
      const { session, sent } = yield* withScript(
        ({ method, response }) => method === "initialize" && response.sendEvent({ id: 9, method: "roots/list" }),
        {
          handlers: {
            roots: ({ session }) =>
              Effect.map(Stream.runHead(session.notifications), (first) => {
                heard = Option.getOrUndefined(first)?.method
                return { roots: [] }
              })
          }
        }
      )
      const call = yield* Effect.forkChild(session.ping())
      yield* advance(0)
      const { id, response } = sent("initialize")[0]!
      response.sendEvent(CHANGED)
      yield* settle
      response.answer({ id, result: HELLO })
      yield* Fiber.join(call)
      assert.strictEqual(heard, CHANGED.method)
    })
  )
})

describe("logLevel", () => {
  it.effect("is asked of each session before its first call, and a server that refuses it is still used", () =>
    Effect.gen(function* () {
      const { pool, fake, sent, logs } = yield* withFake({ logLevel: "warning" })
      yield* pool.session().callTool("count")
      yield* fake.forgetSessions
      yield* pool.session().callTool("count")
      assert.deepStrictEqual(
        (yield* sent("logging/setLevel")).map(({ params }) => params),
        Array(2).fill({ level: "warning" })
      )
      assert.deepStrictEqual(
        (yield* fake.requests).slice(-2).map(({ method }) => method),
        ["logging/setLevel", "tools/call"]
      )
      assert.lengthOf(logs, 1)
    })
  )

  it.effect("holds up an open for two seconds at most", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ logLevel: "debug" })
      yield* fake.failNext({ type: "hang", method: "logging/setLevel" })
      const call = yield* Effect.forkChild(Effect.timeoutOption(pool.session().ping(), 2001))
      yield* advance(2000)
      assert.isTrue(Option.isSome(yield* Fiber.join(call)))
    })
  )
})

describe("notify", () => {
  const ROOTS = "notifications/roots/list_changed"

  it.effect("sends a notification, on a fresh session if it must", () =>
    Effect.gen(function* () {
      const { pool, fake, sent } = yield* withFake()
      yield* pool.session().notify("acme/hint", { a: 1 })
      yield* fake.forgetSessions
      yield* pool.session().notify(ROOTS)
      assert.deepStrictEqual((yield* sent("acme/hint"))[0]!.params, { a: 1 })
      assert.deepStrictEqual(
        (yield* sent(ROOTS)).map(({ sessionId }) => sessionId),
        ["fake-session-1", "fake-session-2"]
      )
    })
  )

  it.effect("ends when its session is closed, like any call in flight", () =>
    Effect.gen(function* () {
      const { pool, session } = yield* withScript(({ method }) => method === "acme/hint", { drainTimeout: 0 })
      const call = yield* Effect.forkChild(Effect.flip(session.notify("acme/hint")))
      yield* advance(0)
      yield* Effect.forkChild(pool.closeAll())
      yield* advance(0)
      assert.isDefined(call.pollUnsafe())
      assert.include(yield* Fiber.join(call), { _tag: "OutcomeUnknown", reason: "closed" })
    })
  )

  it.effect("reports a refusal, and refuses what cannot be sent", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ maxMessageSize: 1000 })
      const failureOf = (method: string, params?: object) => Effect.flip(pool.session().notify(method, params))
      yield* fake.failNext({ type: "status", method: ROOTS, status: 403 })
      assert.include(yield* failureOf(ROOTS), { _tag: "Unauthorized" })
      for (const method of ["", "notifications/initialized", "notifications/cancelled"])
        assert.include(yield* failureOf(method), { reason: "arguments" })
      assert.include(yield* failureOf("a", { n: 1n }), { reason: "arguments" })
      assert.include(yield* failureOf("a", { text: "x".repeat(1000) }), { reason: "too-large" })
    })
  )
})
