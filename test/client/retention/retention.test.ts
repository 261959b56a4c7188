import { readFileSync } from "node:fs"
import { assert, describe, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Scope } from "effect"
import { TestClock } from "effect/testing"
import { SessionPool, SessionStore, StoreError } from "mcp-sessions"
import { makeEndpoint } from "../../../src/transport/Endpoint.ts"
import { httpConnector } from "../../../src/transport/internal/connectors.ts"
import { advance, never, settle, textOf, times, withFake } from "../../support/pool.ts"

const alice = { principal: "alice" }
const call = (pool, tool: string, identity: object = alice) => Effect.map(pool.session(identity).callTool(tool), textOf)

/** Pools that stand for processes, on a store that can be switched off and that counts its trips. */
const replicas = Effect.fnUntraced(function* (options: Partial<SessionPool.Options> = {}) {
  const memory = yield* SessionStore.makeMemory()
  const state = { down: false, trips: 0, space: "" }
  const store: any = { durable: true }
  for (const name of ["read", "create", "write", "remove", "extend", "claim", "list"]) {
    store[name] = (input) =>
      Effect.suspend(() => {
        state.trips++
        state.space = input.space
        return state.down
          ? Effect.fail(new StoreError({ reason: "unavailable", message: "Down." }))
          : memory[name](input)
      })
  }
  const fake = yield* withFake()
  const start = Effect.fnUntraced(function* (more = {}) {
    const scope = yield* Scope.fork(yield* Effect.scope)
    const pool = yield* fake
      .another({ ...options, ...more })
      .pipe(Effect.provideService(SessionStore, store), Scope.provide(scope))
    return { ...pool, stop: Scope.close(scope, Exit.void) }
  })
  const records = Effect.suspend(() => memory.list({ space: state.space, prefix: "", limit: 100 }))
  return { ...fake, start, state, memory, records }
})

describe("retain", () => {
  it.effect("lets an evicted session resume from memory, until its time is up", () =>
    Effect.gen(function* () {
      let opens = 0
      const { pool, count } = yield* withFake({ retain: "1 hour", capacity: 1, onOpen: () => void opens++ })
      yield* call(pool, "count")
      yield* call(pool, "count", { principal: "bob" })
      yield* advance("59 minutes")
      assert.deepStrictEqual([yield* call(pool, "count"), opens], ["2", 2])
      yield* advance("76 minutes")
      assert.deepStrictEqual([yield* call(pool, "count"), yield* count("DELETE")], ["1", 0])
    })
  )

  it.effect("is 24 hours with a durable store, after which the record goes", () =>
    Effect.gen(function* () {
      const { start, records } = yield* replicas({ idleTimeToLive: "1 minute" })
      yield* call(yield* start(), "count")
      yield* advance("24 hours")
      assert.lengthOf(yield* records, 1)
      yield* advance("3 minutes")
      assert.isEmpty(yield* records)
    })
  )

  it.effect("keeps the record of a session that stays open for longer", () =>
    Effect.gen(function* () {
      const { start } = yield* replicas({ retain: "1 minute" })
      yield* call(yield* start(), "count")
      yield* advance("10 minutes")
      assert.strictEqual(yield* call(yield* start(), "count"), "2")
    })
  )

  it.effect("costs a call on an open session no trip to the store", () =>
    Effect.gen(function* () {
      const { start, state } = yield* replicas()
      const pool = yield* start()
      yield* call(pool, "count")
      const before = state.trips
      yield* times(100, () => call(pool, "count"))
      yield* advance("30 seconds")
      assert.strictEqual(state.trips, before)
    })
  )

  it.effect("does not outlast maxLifetime", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas({ maxLifetime: "1 hour" })
      const pool = yield* start()
      yield* call(pool, "count")
      yield* advance("2 hours")
      assert.deepStrictEqual([yield* call(pool, "count"), yield* states], ["1", ["deleted", "open"]])
    })
  )

  it.effect("counts maxLifetime from the handshake, not from the resume", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas({ maxLifetime: "20 minutes" })
      const pool = yield* start()
      yield* call(pool, "count")
      yield* advance("16 minutes")
      assert.strictEqual(yield* call(pool, "count"), "2")
      yield* advance("4 minutes")
      assert.deepStrictEqual([yield* call(pool, "count"), yield* states], ["1", ["deleted", "open"]])
    })
  )
})

describe("a session that two pools share, at maxLifetime", () => {
  const options = { maxLifetime: "100 seconds", totalTimeout: "1 minute" } as const
  const slowCalls = (pool) => Effect.forkChild(times(20, () => pool.session(alice).callTool("sleep", { seconds: 40 })))

  it.effect.each([
    ["resumed", 1],
    ["opened", 0]
  ] as const)("outlasts the calls of the pool that %s it, and is then ended", ([, caller]) =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas(options)
      const pools = [yield* start(), yield* start()]
      for (const pool of pools) yield* call(pool, "count")
      yield* advance("85 seconds")
      const calls = yield* slowCalls(pools[caller])
      yield* advance("39 seconds")
      assert.deepStrictEqual([yield* call(pools[1 - caller], "count"), yield* states], ["1", ["open", "open"]])
      yield* advance("1 second")
      yield* Fiber.join(calls)
      yield* advance("36 seconds")
      assert.deepStrictEqual(yield* states, ["deleted", "open"])
    })
  )

  it.effect("outlasts the calls of a pool that adopted it when both opened at once", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas({ ...options, onOpen: () => Effect.sleep("1 second") })
      const pools = [yield* start(), yield* start()]
      yield* Effect.forkChild(times(2, (n) => call(pools[n], "count")))
      yield* advance("1 second")
      yield* advance("100 seconds")
      assert.sameMembers(yield* states, ["open", "deleted"])
    })
  )

  it.effect("is not ended by a pool that evicts it after its record has gone", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas(options)
      const [busy, evicting] = [yield* start(), yield* start({ capacity: 1 })]
      for (const pool of [busy, evicting]) yield* call(pool, "count")
      yield* advance("85 seconds")
      const calls = yield* slowCalls(busy)
      yield* advance(14_999)
      yield* call(busy, "count")
      yield* call(evicting, "count", { principal: "bob" })
      assert.notInclude(yield* states, "deleted")
      yield* advance("26 seconds")
      yield* Fiber.join(calls)
    })
  )

  it.effect("is not ended by a pool that finds it too old to resume", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas(options)
      const busy = yield* start()
      yield* call(busy, "count")
      yield* advance("85 seconds")
      const calls = yield* slowCalls(busy)
      yield* advance("20 seconds")
      assert.deepStrictEqual([yield* call(yield* start(), "count"), yield* states], ["1", ["open", "open"]])
      yield* advance("20 seconds")
      yield* Fiber.join(calls)
      yield* advance("35 seconds")
      assert.deepStrictEqual(yield* states, ["deleted", "open"])
    })
  )

  it.effect("is ended at once by a logout", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas(options)
      const pools = [yield* start(), yield* start()]
      for (const pool of pools) yield* call(pool, "count")
      yield* advance("100 seconds")
      yield* pools[0]!.closeAll({ principal: "bob" })
      assert.deepStrictEqual(yield* states, ["open"])
      yield* pools[0]!.closeAll(alice)
      assert.deepStrictEqual(yield* states, ["deleted"])
    })
  )
})

describe("two pools on one store", () => {
  it.effect("that open at once leave one session, which both use", () =>
    Effect.gen(function* () {
      const { start, states } = yield* replicas({ onOpen: () => Effect.sleep("1 second") })
      const pools = [yield* start(), yield* start()]
      const calls = yield* Effect.forkChild(times(2, (n) => call(pools[n], "whoami")))
      yield* advance("1 second")
      assert.strictEqual(new Set(yield* Fiber.join(calls)).size, 1)
      assert.sameMembers(yield* states, ["open", "deleted"])
    })
  )

  it.effect("do not let a late 404 in one remove the other's replacement", () =>
    Effect.gen(function* () {
      const { fake, start, count, records } = yield* replicas()
      const [first, second] = [yield* start(), yield* start()]
      yield* Effect.all([call(first, "count"), call(second, "count"), fake.forgetSessions])
      const replacement = yield* call(first, "whoami")
      assert.strictEqual(yield* call(second, "whoami"), replacement)
      yield* settle
      assert.include((yield* records)[0].value, replacement)
      assert.strictEqual(yield* count("initialize"), 2)
    })
  )

  it.effect("see nothing of each other with another endpoint or namespace", () =>
    Effect.gen(function* () {
      const { start } = yield* replicas()
      const other = yield* withFake()
      yield* call(yield* start(), "count")
      assert.strictEqual(yield* call(yield* start({ namespace: "b" }), "count"), "1")
      const elsewhere = yield* start({ endpoint: other.fake.endpoint })
      yield* call(elsewhere, "count")
      assert.include((yield* elsewhere.stats).totals, { opened: 1, resumed: 0 })
    })
  )

  it.effect("end each other's stored sessions at logout, and nobody else's", () =>
    Effect.gen(function* () {
      const { start, states, records, sent } = yield* replicas({
        headers: ({ principal }) => ({ authorization: `Bearer ${principal}` })
      })
      const first = yield* start()
      for (const identity of [alice, { ...alice, conversation: "2" }, { principal: "bob" }])
        yield* call(first, "count", identity)
      yield* first.stop
      assert.notInclude(yield* states, "deleted")
      const second = yield* start()
      yield* second.closeAll(alice)
      assert.deepStrictEqual(yield* states, ["deleted", "deleted", "open"])
      assert.deepStrictEqual(
        (yield* sent("DELETE")).map(({ headers }) => headers.authorization),
        ["Bearer alice", "Bearer alice"]
      )
      yield* second.close({ principal: "bob" })
      assert.deepStrictEqual([(yield* states)[2], yield* records], ["deleted", []])
    })
  )

  it.effect("do not put back a record that a logout removed just after it was resumed", () =>
    Effect.gen(function* () {
      yield* TestClock.setTime(Date.UTC(2026, 0))
      const { fake, start, records } = yield* replicas()
      const [first, second] = [yield* start(), yield* start()]
      yield* Effect.all([call(first, "count"), call(second, "count")])
      yield* fake.failNext({ type: "status", status: 405, method: "DELETE" })
      yield* first.closeAll(alice)
      yield* advance("2 seconds")
      assert.isEmpty(yield* records)
    })
  )

  it.effect("never resume what was just invalidated", () =>
    Effect.gen(function* () {
      const { start, count } = yield* replicas()
      const pool = yield* start()
      yield* call(pool, "count")
      yield* pool.invalidate(alice)
      assert.strictEqual(yield* call(pool, "count"), "1")
      yield* settle
      assert.deepStrictEqual([yield* count("DELETE"), yield* call(yield* start(), "count")], [1, "2"])
    })
  )
})

describe("a store that fails", () => {
  it.effect("is never taken for absence, and open sessions go on", () =>
    Effect.gen(function* () {
      const { start, state, count } = yield* replicas({ retry: never })
      const [first, second] = [yield* start(), yield* start()]
      yield* call(first, "count")
      state.down = true
      assert.strictEqual(yield* call(first, "count"), "2")
      assert.include(yield* Effect.flip(call(second, "count")), { _tag: "Unavailable", reason: "store" })
      assert.include(yield* Effect.flip(second.closeAll(alice)), { _tag: "Unavailable", reason: "store" })
      state.down = false
      assert.deepStrictEqual([yield* call(second, "count"), yield* count("initialize")], ["3", 1])
    })
  )

  it.effect("to save fails no call, and the session is saved when it is back", () =>
    Effect.gen(function* () {
      const { start, state, logs } = yield* replicas()
      const pool = yield* start({ onOpen: () => Effect.sync(() => (state.down = true)) })
      assert.strictEqual(yield* call(pool, "count"), "1")
      yield* advance("20 seconds")
      state.down = false
      yield* advance("2 seconds")
      assert.strictEqual(yield* call(yield* start(), "count"), "2")
      assert.lengthOf(logs, 1)
    })
  )
})

describe("stored records", () => {
  it.effect.each(["{ not json", '{"format":2}'])("that cannot be read are reported and left alone: %s", (value) =>
    Effect.gen(function* () {
      const { start, memory, state, records, logs, states } = yield* replicas()
      const first = yield* start()
      yield* Effect.andThen(call(first, "count"), first.stop)
      const [{ id, version }] = yield* records
      yield* memory.write({ space: state.space, id, version, value, timeToLive: "1 minute" })
      assert.strictEqual(yield* call(yield* start(), "count"), "1")
      yield* advance("16 minutes")
      assert.deepStrictEqual([(yield* records)[0].value, yield* states], [value, ["open", "deleted"]])
      assert.match(logs[0], /corrupt or of a newer format/)
    })
  )

  it.effect("of format 1 open whole", () =>
    Effect.gen(function* () {
      const { url, identity, record } = JSON.parse(
        readFileSync(new URL("fixtures/format-1.json", import.meta.url), "utf8")
      )
      const store = yield* SessionStore.makeMemory()
      yield* store.create({ ...record, timeToLive: "1 hour" })
      const requests: Array<any> = []
      const wire = (request, sink) => {
        requests.push(request)
        sink.onHead(405, {})
        sink.onEnd()
        return () => {}
      }
      const endpoint = makeEndpoint("http", httpConnector("http", url, {}, wire))
      const pool = yield* Effect.provideService(SessionPool.make({ endpoint, retain: "1 hour" }), SessionStore, store)
      assert.deepInclude(yield* pool.session(identity).info, {
        sessionId: "6f1c2a9e-session",
        revision: "2025-11-25",
        server: { name: "notes", version: "1.2.0" },
        capabilities: { tools: { listChanged: true } },
        instructions: "Log in first."
      })
      assert.deepStrictEqual(
        requests.map(({ method, headers }) => [method, headers.cookie]),
        [["GET", "lb=replica-2; until=2100"]]
      )
    })
  )
})

describe("a session that is being evicted, and has not been saved yet,", () => {
  it.effect.each(["close", "closeAll"] as const)("is ended by %s, and not saved afterwards", (close) =>
    Effect.gen(function* () {
      const memory = yield* SessionStore.makeMemory()
      let recovering = false
      const store: SessionStore.Service = {
        ...memory,
        durable: true,
        read: (key) => Effect.delay(memory.read(key), recovering ? 500 : 0),
        create: (input) =>
          recovering ? memory.create(input) : Effect.fail(new StoreError({ reason: "unavailable", message: "down" }))
      }
      const { pool, states } = yield* Effect.provideService(withFake({ idleTimeToLive: 100 }), SessionStore, store)
      yield* pool.session({ principal: "alice" }).ping()
      recovering = true
      yield* advance(200)
      const closing = yield* Effect.forkChild(pool[close]({ principal: "alice" }))
      yield* advance(2000)
      yield* Fiber.join(closing)
      assert.deepStrictEqual(yield* states, ["deleted"])
      recovering = false
      yield* pool.session({ principal: "alice" }).ping()
      assert.include((yield* pool.stats).totals, { opened: 2, resumed: 0 })
    })
  )
})

describe("a session whose caller left while it was being saved", () => {
  it.effect.each(["close", "closeAll"] as const)("is not saved after %s", (close) =>
    Effect.gen(function* () {
      const memory = yield* SessionStore.makeMemory()
      let slow = true
      const store: SessionStore.Service = {
        ...memory,
        durable: true,
        read: (key) => (slow ? Effect.delay(memory.read(key), 500) : memory.read(key))
      }
      const { pool, states } = yield* Effect.provideService(withFake(), SessionStore, store)
      yield* Effect.forkChild(pool.session(alice).ping({ timeout: 700 }))
      yield* advance(500)
      yield* advance(200)
      const closing = yield* Effect.forkChild(pool[close](alice))
      yield* advance(2000)
      yield* Fiber.join(closing)
      assert.deepStrictEqual(yield* states, ["deleted"])
      slow = false
      yield* pool.session(alice).ping()
      assert.include((yield* pool.stats).totals, { opened: 1, resumed: 0 })
    })
  )
})
