import { assert, describe, it } from "@effect/vitest"
import { Context, Effect, Fiber, Redacted } from "effect"
import { advance, settle, textOf, times, withFake } from "../../support/pool.ts"

const bearer = (token: unknown) => ({ authorization: `Bearer ${token}` })
const call = (session, tool: string, options?: object) => Effect.map(session.callTool(tool, {}, options), textOf)

describe("identities", () => {
  const same = {
    "header order and case": [{ headers: { A: "1", b: "2" } }, { headers: { B: "2", a: "1" } }],
    "a rotated token under a principal": [
      { principal: "a", headers: bearer(1) },
      { principal: "a", headers: { ...bearer(2), cookie: "x=1" } }
    ],
    "trace headers": [{ headers: { traceparent: "1", "X-Request-Id": "1" } }, { headers: { traceparent: "2" } }],
    "ignored headers": [{ headers: { "x-nonce": "1" } }, { headers: { "x-nonce": "2" } }],
    "a redacted value": [{ headers: bearer(1) }, { headers: { authorization: Redacted.make("Bearer 1") } }],
    "none and an empty one": [undefined, {}]
  }
  const different = {
    "two principals behind one key": [
      { principal: "a", headers: bearer(1) },
      { principal: "b", headers: bearer(1) }
    ],
    "two conversations": [
      { principal: "a", conversation: "1" },
      { principal: "a", conversation: "2" }
    ],
    "two tokens with no principal": [{ headers: bearer(1) }, { headers: bearer(2) }],
    "a tenant header under a principal": [
      { principal: "a", headers: { "x-tenant": "1" } },
      { principal: "a", headers: { "x-tenant": "2" } }
    ],
    "a principal and a conversation of one name": [{ principal: "a" }, { conversation: "a" }],
    "text that looks like a separator": [{ principal: 'a","b' }, { principal: "a", conversation: "b" }]
  }
  const sessionsFor = (identities) =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ ignoreHeaders: ["X-Nonce", "authorization"] })
      return new Set(yield* Effect.forEach(identities, (identity: any) => call(pool.session(identity), "whoami"))).size
    })

  it.effect.each(Object.keys(same))("share a session despite %s", (name) =>
    Effect.map(sessionsFor(same[name]), (n) => assert.strictEqual(n, 1))
  )

  it.effect.each(Object.keys(different))("never share one: %s", (name) =>
    Effect.map(sessionsFor(different[name]), (n) => assert.strictEqual(n, 2))
  )

  it.effect.each([
    [{ principal: "" }, undefined, "principal"],
    [{ principal: undefined }, undefined, "principal"],
    [{ conversation: undefined }, undefined, "conversation"],
    [{ principal: "x".repeat(5000) }, undefined, "4096"],
    [{ principle: "a" }, undefined, '"principle"'],
    [{ headers: { "Mcp-Session-Id": "1" } }, undefined, "sessionId"],
    [{ headers: { "x-a": "s3cret\r\nx-b: 1" } }, undefined, "line break"],
    [{ headers: { authorization: undefined } }, undefined, "authorization"],
    [{ sessionId: "a b" }, undefined, "sessionId"],
    [{}, { headers: bearer("s3cret") }, "principal"],
    [{}, { headers: { "mcp-session-id": "1" } }, "sessionId"],
    [{}, { timeot: 5 }, '"timeot"'],
    [{}, { timeout: "soon" }, '"timeout"'],
    [{}, { meta: { big: 1n } }, "JSON"]
  ] as any)("are refused with the reason, and no call is sent (case %#)", ([identity, options, reason]: any) =>
    Effect.gen(function* () {
      const { pool, count } = yield* withFake()
      const error = yield* Effect.flip(pool.session(identity).callTool("count", {}, options))
      assert.strictEqual(error._tag, "RequestError")
      assert.include(error.message, reason)
      assert.notInclude(error.message, "s3cret")
      assert.strictEqual(yield* count("tools/call"), 0)
    })
  )
})

describe("headers and meta", () => {
  const Token = Context.Reference("test/Token", { defaultValue: (): string | undefined => undefined })
  const fromCaller = () =>
    Effect.flatMap(Effect.service(Token), (token) => (token ? Effect.succeed(bearer(token)) : Effect.fail("no caller")))

  it.effect("are each caller's own, on one session, from the provider in the caller's fiber", () =>
    Effect.gen(function* () {
      const { pool, sent, count } = yield* withFake({
        headers: fromCaller,
        meta: ({ principal }) => ({ user: principal })
      })
      const session = pool.session({ principal: "a" })
      const tokens = yield* times(20, (n) =>
        Effect.provideService(call(session, "token", { meta: { n }, headers: { "x-n": `${n}` } }), Token, `t${n}`)
      )
      assert.deepStrictEqual(
        tokens,
        Array.from({ length: 20 }, (_, n) => `Bearer t${n}`)
      )
      for (const { params, headers } of yield* sent("tools/call"))
        assert.include(params!._meta, { user: "a", n: Number(headers["x-n"]) })
      assert.strictEqual(yield* count("initialize"), 1)
    })
  )

  it.effect("of a DELETE come from the provider, or else are the last that were accepted", () =>
    Effect.gen(function* () {
      let current: string | undefined
      const headers = () => (current ? bearer(current) : Effect.fail("gone"))
      const { pool, sent, states } = yield* withFake(
        { headers },
        { authorize: (request) => request.headers.authorization !== "Bearer bad" }
      )
      for (const later of ["new", undefined, "bad"]) {
        current = "old"
        yield* pool.session({ principal: "a" }).ping()
        current = later
        yield* advance("15 minutes")
      }
      assert.deepStrictEqual(
        (yield* sent("DELETE")).map((each) => each.headers.authorization.slice(7)),
        ["new", "old", "bad", "old"]
      )
      assert.deepStrictEqual(yield* states, ["deleted", "deleted", "deleted"])
    })
  )

  it.effect.each(["headers", "meta", "onOpen"])("that fail in %s give a HookError with the cause", (hook) =>
    Effect.gen(function* () {
      const cause = new Error("vault is sealed")
      const { pool, runs, states } = yield* withFake({
        [hook]: () => {
          throw cause
        }
      })
      assert.include(yield* Effect.flip(call(pool.session(), "count")), { _tag: "HookError", reason: hook, cause })
      yield* settle
      assert.strictEqual(yield* runs, 0)
      assert.notInclude(yield* states, "open")
    })
  )
})

describe("a 401", () => {
  const accepting = (valid: () => string) => ({
    authorize: ({ headers }) => headers.authorization === `Bearer ${valid()}`
  })

  it.effect("causes one refresh for fifty calls in five conversations, which keep their sessions", () =>
    Effect.gen(function* () {
      let [valid, refreshes] = ["t0", 0]
      const onUnauthorized = () =>
        Effect.delay(
          Effect.sync(() => bearer(`t${++refreshes}`)),
          "1 second"
        )
      const { pool, count, runs } = yield* withFake(
        { onUnauthorized },
        accepting(() => valid)
      )
      const fifty = times(50, (n) =>
        call(pool.session({ principal: "a", conversation: `${n % 5}`, headers: bearer("t0") }), "token")
      )
      yield* fifty
      for (const next of ["t1", "t2"]) {
        valid = next
        const calls = yield* Effect.forkChild(fifty)
        yield* advance("1 second")
        assert.deepStrictEqual([...new Set(yield* Fiber.join(calls))], [`Bearer ${next}`])
      }
      yield* fifty
      assert.deepStrictEqual([refreshes, yield* count("initialize"), yield* runs], [2, 5, 200])
    })
  )

  it.effect("for more users at once than the pool remembers causes one refresh each, and fails nobody", () =>
    Effect.gen(function* () {
      let refreshes = 0
      const onUnauthorized = () =>
        Effect.delay(
          Effect.as(
            Effect.sync(() => refreshes++),
            bearer("new")
          ),
          "1 second"
        )
      const { pool } = yield* withFake(
        { onUnauthorized, capacity: 5, maxConcurrency: 5 },
        accepting(() => "new")
      )
      const calls = yield* Effect.forkChild(
        times(100, (n) => call(pool.session({ principal: `${n % 50}`, headers: bearer("old") }), "token"))
      )
      yield* Effect.andThen(Effect.repeat(settle, { times: 10 }), advance("1 second"))
      assert.deepStrictEqual([new Set(yield* Fiber.join(calls)), refreshes], [new Set(["Bearer new"]), 50])
    })
  )

  it.effect("is not met again by two handles that hold different expired tokens", () =>
    Effect.gen(function* () {
      let refreshes = 0
      const { pool } = yield* withFake(
        { onUnauthorized: () => bearer(`t${++refreshes}`) },
        accepting(() => `t${refreshes}`)
      )
      for (let n = 0; n < 10; n++) yield* pool.session({ principal: "a", headers: bearer(`old${n % 2}`) }).ping()
      assert.strictEqual(refreshes, 2)
    })
  )

  it.effect("that arrives after the refresh causes no second one", () =>
    Effect.gen(function* () {
      let [valid, mine, refreshes] = ["old", "old", 0]
      const onUnauthorized = () => {
        refreshes++
        mine = valid
      }
      const { fake, pool } = yield* withFake(
        { headers: () => bearer(mine), onUnauthorized },
        accepting(() => valid)
      )
      const session = pool.session({ principal: "a" })
      yield* session.ping()
      valid = "new"
      yield* fake.failNext({ type: "delay", duration: "5 seconds" })
      const late = yield* Effect.forkChild(call(session, "token"))
      yield* Effect.andThen(settle, session.ping())
      yield* advance("5 seconds")
      assert.deepStrictEqual([yield* Fiber.join(late), refreshes], ["Bearer new", 1])
    })
  )

  it.effect.each(["headers", "onUnauthorized"])("does not lose the answer of a slow handler, given %s", (hook) =>
    Effect.gen(function* () {
      let valid = "old"
      const roots = () => {
        valid = "new"
        return { roots: [] }
      }
      const { pool } = yield* withFake(
        { [hook]: () => bearer(valid), handlers: { roots } },
        { ...accepting(() => valid), tools: { ask: ({ ask }) => Effect.as(ask("roots/list"), "answered") } }
      )
      const running = yield* Effect.forkChild(call(pool.session({ principal: "a" }), "ask"))
      yield* advance("2 minutes")
      assert.strictEqual(yield* Fiber.join(running), "answered")
    })
  )

  it.effect("does not lose an answer when the token has expired twice since its call began", () =>
    Effect.gen(function* () {
      let expiries = 0
      const valid = () => `token-${expiries}`
      const roots = () => {
        expiries++
        return { roots: [] }
      }
      const ask = ({ ask }) => Effect.as(Effect.andThen(ask("roots/list"), ask("roots/list")), "answered")
      const { pool } = yield* withFake(
        { onUnauthorized: () => bearer(valid()), handlers: { roots } },
        { ...accepting(valid), tools: { ask } }
      )
      const running = yield* Effect.forkChild(call(pool.session({ principal: "a" }), "ask"))
      yield* advance("2 minutes")
      assert.strictEqual(yield* Fiber.join(running), "answered")
    })
  )

  it.effect("in a handler's own call is followed by the provider's new headers", () =>
    Effect.gen(function* () {
      let valid = "old"
      const roots = ({ session }) => {
        valid = "new"
        return Effect.map(call(session, "token"), (name) => ({ roots: [{ uri: "file:///", name }] }))
      }
      const { pool } = yield* withFake(
        { headers: () => bearer(valid), onUnauthorized: () => {}, handlers: { roots } },
        { ...accepting(() => valid), tools: { ask: ({ ask }) => Effect.map(ask("roots/list"), JSON.stringify) } }
      )
      assert.include(yield* call(pool.session({ principal: "a" }), "ask"), "Bearer new")
    })
  )

  it.effect("in a handler's own calls is refreshed each time that the token expires", () =>
    Effect.gen(function* () {
      let expiries = 0
      const valid = () => `token-${expiries}`
      const roots = ({ session }) => {
        const expireAndCall = Effect.suspend(() => {
          expiries++
          return call(session, "token")
        })
        return Effect.map(Effect.andThen(expireAndCall, expireAndCall), (name) => ({
          roots: [{ uri: "file:///", name }]
        }))
      }
      const { pool } = yield* withFake(
        { onUnauthorized: () => bearer(valid()), handlers: { roots } },
        { ...accepting(valid), tools: { ask: ({ ask }) => Effect.map(ask("roots/list"), JSON.stringify) } }
      )
      assert.include(yield* call(pool.session({ principal: "a" }), "ask"), "Bearer token-2")
    })
  )

  it.effect("is sent only once more, and a 403 not at all", () =>
    Effect.gen(function* () {
      let refreshes = 0
      const { fake, pool, count } = yield* withFake({ onUnauthorized: () => void refreshes++ })
      for (const status of [401, 401, 403]) yield* fake.failNext({ type: "status", status })
      assert.include(yield* Effect.flip(call(pool.session(), "count")), {
        _tag: "Unauthorized",
        reason: "unauthenticated"
      })
      assert.include(yield* Effect.flip(call(pool.session(), "count")), { _tag: "Unauthorized", reason: "forbidden" })
      assert.deepStrictEqual([refreshes, yield* count("tools/call")], [1, 3])
    })
  )

  it.effect("for a stale token does not fail the caller with a good one who shared its open", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake(
        {},
        accepting(() => "good")
      )
      const results = yield* times(2, (n) =>
        Effect.result(pool.session({ principal: "a", headers: bearer(n ? "good" : "stale") }).ping())
      )
      assert.deepStrictEqual(
        results.map(({ _tag }) => _tag),
        ["Failure", "Success"]
      )
    })
  )
})

describe("hooks and handlers", () => {
  const ask = ({ ask }) => Effect.match(ask("roots/list"), { onSuccess: JSON.stringify, onFailure: JSON.stringify })
  const root = (name: string) => () => ({ roots: [{ uri: `file:///${name}` }] })

  it.effect("onOpen runs on every fresh session before its first call, and needs no permit", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake({
        capacity: 1,
        maxConcurrency: 1,
        onOpen: ({ session }) => session.callTool("count")
      })
      assert.deepStrictEqual(yield* times(2, () => call(pool.session(), "count")), ["2", "3"])
      yield* fake.forgetSessions
      assert.strictEqual(yield* call(pool.session(), "count"), "2")
    })
  )

  it.effect("onOpen runs again when the session dies under it", () =>
    Effect.gen(function* () {
      const { fake, pool } = yield* withFake({ onOpen: ({ session }) => session.callTool("count") })
      yield* fake.failNext({ type: "status", status: 404 })
      assert.strictEqual(yield* call(pool.session(), "count"), "2")
    })
  )

  it.effect("onOpen that hangs is given up after totalTimeout, though callers keep coming", () =>
    Effect.gen(function* () {
      let opens = 0
      const { pool } = yield* withFake({ totalTimeout: "1 minute", onOpen: () => (opens++ ? undefined : Effect.never) })
      const callers = times(3, (n) => Effect.delay(Effect.result(pool.session().ping()), n * 40_000))
      const running = yield* Effect.forkChild(callers)
      yield* advance("3 minutes")
      const [, second, third]: any = yield* Fiber.join(running)
      assert.include(second.failure, { _tag: "HookError", reason: "onOpen" })
      assert.strictEqual(third._tag, "Success")
    })
  )

  it.effect("a call's own handler comes before the pool's, and may use the session with every permit taken", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({ maxConcurrency: 1, handlers: { roots: root("pool") } }, { tools: { ask } })
      const roots = ({ session }) => Effect.map(call(session, "count"), (n) => root(`own-${n}`)())
      assert.include(yield* call(pool.session(), "ask", { handlers: { roots } }), "own-1")
      assert.include(yield* call(pool.session(), "ask"), "pool")
    })
  )

  it.effect("a handler that fails or is missing gives the server an error without its text", () =>
    Effect.gen(function* () {
      const { pool } = yield* withFake({}, { tools: { ask } })
      assert.include(yield* call(pool.session(), "ask"), "-32601")
      const answer = yield* call(pool.session(), "ask", { handlers: { roots: () => Effect.die("db password wrong") } })
      assert.deepStrictEqual(JSON.parse(answer), { code: -32603, message: "The roots handler failed" })
    })
  )

  it.effect("a handler is interrupted with its call", () =>
    Effect.gen(function* () {
      let interrupted = false
      const roots = () => Effect.onInterrupt(Effect.never, () => Effect.sync(() => (interrupted = true)))
      const { pool } = yield* withFake({ handlers: { roots } }, { tools: { ask } })
      const running = yield* Effect.forkChild(call(pool.session(), "ask"))
      yield* settle
      yield* Fiber.interrupt(running)
      assert.isTrue(interrupted)
    })
  )
})
