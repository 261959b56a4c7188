import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { createSessionPool, Endpoint } from "mcp-sessions/promise"
import { sdkServer } from "../support/httpServer.ts"
import { advance, never, settle, times, withFake } from "../support/pool.ts"

const alice = { principal: "alice", conversation: "first" }

describe("pool.sessions", () => {
  it.effect("follows a session from its open to its close, and shows no secret", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      const session = pool.session({ ...alice, headers: { "x-api-key": "secret" } })
      const shows = (expected: object) =>
        Effect.map(pool.sessions, (all) => assert.deepStrictEqual(all, [{ ...alice, generation: 1, ...expected }]))
      yield* fake.failNext({ type: "delay", method: "initialize", duration: 1000 })
      yield* advance(500)
      yield* Effect.forkChild(times(2, () => session.callTool("sleep", { seconds: 2 })))
      yield* settle
      yield* shows({ state: "opening", calls: 0, openedAt: 500, lastUsedAt: 500 })
      yield* advance(1000)
      yield* shows({ state: "busy", calls: 2, openedAt: 1500, lastUsedAt: 1500 })
      yield* advance(3000)
      yield* shows({ state: "idle", calls: 0, openedAt: 1500, lastUsedAt: 3500 })
      yield* Effect.forkChild(session.callTool("sleep", { seconds: 2 }))
      yield* settle
      yield* Effect.forkChild(pool.closeAll())
      yield* settle
      yield* shows({ state: "draining", calls: 1, openedAt: 1500, lastUsedAt: 4500 })
      yield* advance(2000)
      assert.isEmpty(yield* pool.sessions)
    })
  )

  it.effect("counts a lease's calls as uses, and shows its loss", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      const lease = yield* pool.lease()
      yield* advance(1000)
      yield* lease.ping()
      assert.include((yield* pool.sessions)[0], { principal: undefined, state: "busy", calls: 0, lastUsedAt: 1000 })
      yield* fake.forgetSessions
      yield* Effect.flip(lease.ping())
      assert.include((yield* pool.sessions)[0], { state: "lost" })
    })
  )
})

describe("pool.health", () => {
  it.effect("follows what calls meet, says when that last changed, and sends nothing", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ retry: never })
      const pingLater = Effect.andThen(advance(1000), Effect.result(pool.session().ping()))
      assert.deepStrictEqual(yield* pool.health, { status: "unknown", since: 0 })
      assert.isEmpty(yield* fake.requests)
      yield* Effect.repeat(pingLater, { times: 1 })
      assert.deepStrictEqual(yield* pool.health, { status: "up", since: 1000 })
      yield* fake.down
      yield* Effect.repeat(pingLater, { times: 1 })
      const { error, ...down } = yield* pool.health
      assert.deepStrictEqual(down, { status: "down", since: 3000 })
      assert.include(error, { _tag: "Unavailable", reason: "connect" })
      yield* fake.up
      yield* pingLater
      assert.deepStrictEqual(yield* pool.health, { status: "up", since: 5000 })
    })
  )

  it.effect.each([
    ["initialize", 401, "up"],
    ["initialize", 429, "up"],
    ["initialize", 404, "down"],
    ["initialize", 500, "down"],
    ["tools/call", 500, "up"],
    ["tools/call", 502, "down"]
  ] as const)("after %s gets %d is %s", ([method, status, expected]) =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake({ retry: never })
      yield* fake.failNext({ type: "status", method, status })
      yield* Effect.flip(pool.session().callTool("count"))
      assert.strictEqual((yield* pool.health).status, expected)
    })
  )

  it.effect("is not changed by a caller's own timeout, but by the open that it leaves behind", () =>
    Effect.gen(function* () {
      const { pool, fake } = yield* withFake()
      yield* fake.failNext({ type: "hang", method: "initialize" })
      const call = yield* Effect.forkChild(Effect.flip(pool.session().ping({ timeout: 1000 })))
      yield* advance(1000)
      yield* Fiber.join(call)
      assert.strictEqual((yield* pool.health).status, "unknown")
      yield* advance("1 minute")
      assert.strictEqual((yield* pool.health).status, "down")
    })
  )
})

describe("the Promise pool", () => {
  it.live("has the same sessions, health and limits", () =>
    Effect.gen(function* () {
      const { url } = yield* sdkServer()
      const options = { perPrincipal: { sessions: 1 }, evictAfter: 1, openTimeout: "30 seconds" } as const
      yield* Effect.promise(async () => {
        await using pool = await createSessionPool({ endpoint: Endpoint.http(url), ...options })
        assert.strictEqual((await pool.health()).status, "unknown")
        for (const conversation of ["first", "second"]) await pool.session({ ...alice, conversation }).ping()
        const [only, ...others] = await pool.sessions()
        assert.include(only, { principal: "alice", conversation: "second", state: "idle" })
        assert.deepStrictEqual([others, (await pool.health()).status], [[], "up"])
      })
    })
  )
})
