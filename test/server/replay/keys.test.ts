import { assert, describe, it } from "@effect/vitest"
import { McpServer, requireScopes } from "@modelcontextprotocol/server"
import { Effect, Fiber, Option } from "effect"
import { TestClock } from "effect/testing"
import type { SessionStore } from "mcp-sessions"
import { SessionHost } from "mcp-sessions/server"
import { formatKey, KEY } from "../../../src/protocol/replay.ts"
import { LOG, replaySpaceOf } from "../../../src/server/internal/replay/format.ts"
import { gate, serve, settle } from "../support/app.ts"
import { DOWN, pass } from "../support/cluster.ts"
import { advertised, asked, cancel, durableMemory, makeTool, newKey, replayingHost, send, sent } from "./support.ts"

/** Waits for a promise, and moves the clock if it needs that. */
const awaited = Effect.fnUntraced(function* <A>(promise: Promise<A>) {
  const fiber = yield* Effect.forkChild(Effect.promise(() => promise))
  yield* settle
  for (let step = 0; step < 100 && !fiber.pollUnsafe(); step++) yield* pass(0.5)
  return yield* Fiber.join(fiber)
})

const is = <A>(promise: Promise<A>, expected: A) =>
  Effect.map(awaited(promise), (got) => assert.deepStrictEqual(got, expected))

const kept = (store: SessionStore.Service) =>
  Effect.map(store.list({ space: replaySpaceOf("app"), prefix: "", limit: 1000 }), (all) =>
    all.filter(({ id }) => id !== LOG)
  )

const TEN_SECONDS = { replay: { timeToLive: "10 seconds" } } as const

for (const where of ["in memory", "in a store, on two replicas"]) {
  describe(`keys ${where}`, () => {
    const start = Effect.fnUntraced(function* (options: Partial<SessionHost.Options> = {}) {
      const tool = makeTool()
      const store = where === "in memory" ? undefined : yield* durableMemory
      const a = yield* replayingHost({ server: tool.server, ...options }, store)
      const b = store ? yield* replayingHost({ server: tool.server, ...options }, store) : a
      return { ...tool, store, a, b, key: yield* awaited(newKey(a)) }
    })

    it.effect("a request that arrives twice runs once, and both copies get its result", () =>
      Effect.gen(function* () {
        const { a, b, key, runs, release } = yield* start()
        const copies = Promise.all([sent(a, key, "wait"), sent(b, key, "wait")])
        yield* settle
        release()
        yield* is(copies, ["wait", "wait"])
        yield* is(sent(b, key, "wait"), "wait")
        assert.deepStrictEqual(runs, ["wait"])
      })
    )

    it.effect("a call outlives its connection and its key, and an ask waits for it", () =>
      Effect.gen(function* () {
        const { a, b, key, runs, aborted, release } = yield* start(TEN_SECONDS)
        const dropped = new AbortController()
        void send(a, key, "wait", dropped.signal)
        yield* settle
        dropped.abort()
        yield* pass(20)
        const waiting = asked(b, key)
        yield* settle
        release()
        yield* is(waiting, "wait")
        yield* pass(7)
        yield* is(asked(b, key), "wait")
        assert.deepStrictEqual([runs, aborted], [["wait"], []])
      })
    )

    it.effect('"did not run" is final, also after its record has been reaped', () =>
      Effect.gen(function* () {
        const { a, b, key, runs, store } = yield* start(TEN_SECONDS)
        yield* is(asked(a, key), "did not run")
        yield* is(sent(b, key, "late"), "did not run")
        yield* pass(16)
        if (store) assert.isEmpty(yield* kept(store))
        yield* is(sent(b, key, "later"), "unknown")
        assert.isEmpty(runs)
      })
    )

    it.effect("a key that ran and was reaped is unknown", () =>
      Effect.gen(function* () {
        const { a, b, key, runs } = yield* start(TEN_SECONDS)
        yield* is(sent(a, key, "once"), "once")
        yield* pass(16)
        yield* is(asked(b, key), "unknown")
        yield* is(sent(b, key, "twice"), "unknown")
        assert.deepStrictEqual(runs, ["once"])
      })
    )

    it.effect("refuses a key of another log, an expired one, and one too far ahead for good", () =>
      Effect.gen(function* () {
        const { a, b, runs } = yield* start(TEN_SECONDS)
        yield* TestClock.adjust(1000)
        const foreign = formatKey("another", 9000, crypto.randomUUID())
        const [expired, ahead, never] = yield* awaited(
          Promise.all([-10_500, 5000, 1e12].map((lead) => newKey(a, lead)))
        )
        for (const key of [foreign, expired!, ahead!, never!]) yield* is(sent(a, key, "refused"), "did not run")
        for (const key of [foreign, expired!, never!]) yield* is(asked(b, key), "unknown")
        yield* pass(8)
        yield* is(sent(b, ahead!, "valid by now"), "did not run")
        assert.isEmpty(runs)
      })
    )

    it.effect("another principal learns nothing by a key, and cannot cancel by it", () =>
      Effect.gen(function* () {
        const { a, b, key, aborted, release } = yield* start()
        const bob = b.with({ "x-user": "bob" })
        const running = sent(a, key, "wait")
        yield* settle
        yield* awaited(cancel(bob, key))
        yield* pass(3)
        release()
        yield* is(running, "wait")
        yield* is(Promise.all([asked(bob, key), sent(bob, key, "mine")]), ["unknown", "unknown"])
        assert.isEmpty(aborted)
      })
    )

    it.effect("a cancellation by key stops the call, or the request that has yet to come", () =>
      Effect.gen(function* () {
        const { a, b, key, runs, aborted } = yield* start()
        void send(a, key, "wait").catch(() => {})
        yield* settle
        yield* awaited(cancel(b, key))
        yield* pass(3)
        assert.deepStrictEqual(aborted, ["wait"])
        yield* is(asked(b, key), "unknown")
        const other = yield* awaited(newKey(a))
        yield* awaited(cancel(b, other))
        yield* is(sent(a, other, "overtaken"), "did not run")
        assert.deepStrictEqual(runs, ["wait"])
      })
    )

    it.effect("a record is found from any session, and a request that meets a lost one did not run", () =>
      Effect.gen(function* () {
        const { a, b, key } = yield* start()
        const gone = b.in("legacy").with({ "mcp-session-id": crypto.randomUUID() })
        yield* is(sent(yield* awaited(a.in("legacy").open()), key, "ran"), "ran")
        yield* is(Promise.all([asked(gone, key), sent(gone, key, "ran")]), ["ran", "ran"])
        const other = yield* awaited(newKey(a))
        yield* is(sent(gone, other, "lost"), "404")
        yield* is(asked(a, other), "did not run")
      })
    )

    it.effect("keeps a result larger than a record, and drops the oldest replies of whoever has the most", () =>
      Effect.gen(function* () {
        const { a, b, key, runs, store } = yield* start({ replay: { maxBytes: 12 * 2 ** 20 } })
        const bob = b.with({ "x-user": "bob" })
        yield* is(sent(bob, key, "small"), "small")
        const large = "é😀".repeat(2 ** 18)
        const keys = yield* awaited(Promise.all([1, 2, 3, 4, 5].map(() => newKey(a))))
        for (const each of keys) assert.isTrue((yield* awaited(sent(a, each, large))) === large)
        yield* pass(1)
        assert.isTrue((yield* awaited(asked(b, keys[4]!))) === large)
        yield* is(Promise.all([asked(b, keys[0]!), sent(b, keys[0]!, "again"), asked(bob, key)]), [
          "unknown",
          "unknown",
          "small"
        ])
        assert.lengthOf(runs, 6)
        const stored = store ? (yield* kept(store)).map(({ value }) => value).join("") : ""
        assert.isBelow(Buffer.byteLength(stored), 6 * 2 ** 20)
      })
    )
  })
}

describe("keys", () => {
  it.effect("a full memory refuses new keys for good, and later drops old ones as unknown", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const wire = yield* replayingHost({ server, replay: { maxBytes: 8000 } })
      const keys = yield* awaited(Promise.all(Array.from({ length: 5 }, () => newKey(wire))))
      const verdicts: Array<string> = []
      for (const key of keys) verdicts.push(yield* awaited(sent(wire, key, "ran")))
      assert.deepStrictEqual(verdicts, ["ran", "ran", "ran", "did not run", "did not run"])
      yield* pass(3)
      yield* is(sent(wire, keys[4]!, "copy"), "did not run")
      yield* is(sent(wire, yield* awaited(newKey(wire)), "new"), "new")
      yield* is(Promise.all([asked(wire, keys[0]!), sent(wire, keys[0]!, "copy")]), ["unknown", "unknown"])
      assert.deepStrictEqual(runs, ["ran", "ran", "ran", "new"])
    })
  )

  it.effect("keys that are far ahead close a full memory neither for long, nor for others", () =>
    Effect.gen(function* () {
      const alice = yield* replayingHost({
        server: makeTool().server,
        replay: { maxBytes: 40_000, timeToLive: 60_000 }
      })
      const pay = Effect.fnUntraced(function* (user: string, lead = 0) {
        const wire = alice.with({ "x-user": user })
        return yield* awaited(sent(wire, yield* awaited(newKey(wire, lead)), "ran"))
      })
      for (let count = 0; count < 18; count++) yield* pay("alice", 50 * 60_000)
      assert.strictEqual(yield* pay("alice", 50 * 60_000), "unknown")
      for (let count = 0; count < 24; count++) {
        assert.strictEqual(yield* pay(`user${count % 3}`), "ran")
        yield* pass(1)
      }
    })
  )

  it.effect("a store that is too slow to drop old replies is given no new ones", () =>
    Effect.gen(function* () {
      const inner = yield* durableMemory
      const write: typeof inner.write = (input) =>
        input.value.includes("xxxx") ? inner.write(input) : Effect.delay(inner.write(input), "3 seconds")
      const wire = yield* replayingHost(
        { server: makeTool().server, replay: { maxBytes: 100_000 } },
        { ...inner, write }
      )
      for (let count = 0; count < 120; count++)
        yield* awaited(sent(wire, yield* awaited(newKey(wire)), "x".repeat(4000)))
      const records = yield* inner.list({ space: "v1/host/replay/app", prefix: "", limit: 1000 })
      assert.isAtMost(records.filter(({ value }) => value.includes("xxxx")).length, 64 + 13)
      yield* pass(60)
    })
  )

  it.effect("with replay off, nothing is advertised, a key is refused and an ask is unknown", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const wire = yield* replayingHost({ server, replay: false })
      const key = formatKey("log", 1000, crypto.randomUUID())
      yield* is<unknown>(Promise.all([advertised(wire), sent(wire, key, "a"), asked(wire, key)]), [
        undefined,
        "did not run",
        "unknown"
      ])
      assert.isEmpty(runs)
    })
  )

  it.effect("a handler never sees the key, and a malformed key or one in a batch is a bad request", () =>
    Effect.gen(function* () {
      const server = (): McpServer => {
        const made = new McpServer({ name: "test", version: "1.0.0" })
        made.registerTool("agent", {}, ({ mcpReq }) => ({
          content: [{ type: "text", text: JSON.stringify(mcpReq._meta) }]
        }))
        return made
      }
      const modern = yield* replayingHost({ server })
      const legacy = yield* awaited(modern.in("legacy").open())
      for (const wire of [modern, legacy]) {
        yield* is(sent(wire, yield* awaited(newKey(modern)), "a"), '{"progressToken":1}')
        for (const key of ["", "a.b.c", 7, null, "x".repeat(5000)]) yield* is(sent(wire, key as string, "a"), "400")
      }
      const ping = {
        jsonrpc: "2.0",
        id: 1,
        method: "ping",
        params: { _meta: { [KEY]: yield* awaited(newKey(modern)) } }
      }
      assert.strictEqual((yield* awaited(legacy.post([ping, { ...ping, id: 2 }]))).status, 400)
    })
  )

  it.effect("a user's store gives results, and says that a key did not run only if it is lossless", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const { lossless: _, createStamped: __, ...plain } = yield* durableMemory
      for (const [store, verdict] of [
        [plain, "unknown"],
        [{ ...plain, lossless: true }, "did not run"]
      ] as const) {
        const wire = yield* replayingHost({ server }, store)
        const [ran, lost] = yield* awaited(Promise.all([newKey(wire), newKey(wire)]))
        yield* is(sent(wire, ran, verdict), verdict)
        yield* is(sent(wire, ran, "twice"), verdict)
        for (let ask = 0; ask < 2; ask++) yield* is(asked(wire, lost), verdict)
        yield* is(sent(wire, lost, "late"), "did not run")
      }
      assert.deepStrictEqual(runs, ["unknown", "did not run"])
    })
  )

  it.effect("a create whose answer is lost runs nothing, and its key then did not run", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const store = yield* durableMemory
      let losses = 1
      const createStamped: typeof store.createStamped = (input) =>
        Effect.tap(store.createStamped!(input), () => (input.id !== LOG && losses-- > 0 ? DOWN : Effect.void))
      const wire = yield* replayingHost({ server }, { ...store, createStamped })
      const key = yield* awaited(newKey(wire))
      yield* is(sent(wire, key, "a"), "503")
      yield* is(sent(wire, key, "a"), "did not run")
      assert.isEmpty(runs)
    })
  )

  it.effect("a call whose replica is no longer heard of is unknown, and so is a damaged record", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const store = yield* durableMemory
      const a = yield* replayingHost(
        { server },
        { ...store, extend: (input) => (input.space === replaySpaceOf("app") ? DOWN : store.extend(input)) }
      )
      const b = yield* replayingHost({ server }, store)
      const key = yield* awaited(newKey(a))
      void send(a, key, "wait")
      yield* settle
      yield* is(asked(b, key), "unknown")
      const [{ id, version }] = (yield* kept(store)) as [SessionStore.Record]
      assert.isTrue(
        Option.isSome(yield* store.write({ space: replaySpaceOf("app"), id, version, value: "{", timeToLive: 1e6 }))
      )
      yield* is(Promise.all([asked(b, key), sent(b, key, "again")]), ["unknown", "unknown"])
      assert.deepStrictEqual(runs, ["wait"])
    })
  )

  it.effect("a copy whose create wins after a sweep is not refused on a horizon from before it", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const store = yield* durableMemory
      // As PostgreSQL may, it gives a witness from the start of the statement.
      const createStamped: typeof store.createStamped = Effect.fnUntraced(function* (input) {
        const before = yield* store.read({ space: input.space, id: LOG })
        if (input.id === LOG) return yield* store.createStamped!(input)
        const stamp = yield* Effect.delay(store.createStamped!(input), "16 seconds")
        return { ...stamp, witness: Option.map(before, ({ value }) => value) }
      })
      const a = yield* replayingHost({ server, ...TEN_SECONDS }, store)
      const b = yield* replayingHost({ server, ...TEN_SECONDS, storeTimeout: "1 minute" }, { ...store, createStamped })
      const key = yield* awaited(newKey(a))
      yield* is(sent(a, key, "once"), "once")
      yield* is(sent(b, key, "twice"), "unknown")
      assert.deepStrictEqual(runs, ["once"])
    })
  )

  it.effect("a request that is cancelled while its server is being built never starts", () =>
    Effect.gen(function* () {
      const { server, runs } = makeTool()
      const built = gate()
      const wire = yield* replayingHost({ server: (connection) => built.opened.then(() => server(connection)) })
      // A handshake would wait for the server too, and a refusal brings the advertisement as well.
      const refusal = yield* awaited(send(wire, formatKey("other", 1, crypto.randomUUID()), "refused"))
      const { log, time } = refusal.messages[0].advertisement
      const key = formatKey(log, time + 1000, crypto.randomUUID())
      const request = send(wire, key, "cancelled")
      yield* settle
      yield* awaited(cancel(wire, key))
      yield* is(asked(wire, key), "did not run")
      built.open()
      yield* awaited(request)
      assert.isEmpty(runs)
    })
  )

  it.effect("a copy of a request that has a record is never refused with a status", () =>
    Effect.gen(function* () {
      const { server, release } = makeTool()
      const store = yield* durableMemory
      const a = yield* replayingHost({ server }, store)
      const unreadable = yield* replayingHost({ server }, { ...store, read: () => DOWN })
      const crowded = yield* replayingHost({ server, capacity: 1 }, store)
      const key = yield* awaited(newKey(a))
      void send(a, key, "wait")
      yield* settle
      const follower = asked(crowded, key)
      yield* settle
      for (const wire of [unreadable, crowded]) {
        assert.deepInclude(yield* awaited(send(wire, key, "wait")), { status: 200, messages: [] })
      }
      release()
      yield* is(follower, "wait")
    })
  )

  it.effect("a keyed call takes two trips to the store", () =>
    Effect.gen(function* () {
      const store = yield* durableMemory
      const trips: Array<string> = []
      const counted = Object.entries(store).map(([name, member]) => [
        name,
        typeof member === "function"
          ? (input: never) => Effect.tap(member(input), () => Effect.sync(() => trips.push(name)))
          : member
      ])
      const wire = yield* replayingHost({ server: makeTool().server }, Object.fromEntries(counted))
      const key = yield* awaited(newKey(wire))
      trips.length = 0
      yield* is(sent(wire, key, "a"), "a")
      yield* settle
      assert.deepStrictEqual(trips, ["createStamped", "write"])
    })
  )

  it.effect("a bad option is named", () =>
    Effect.gen(function* () {
      const { server } = makeTool()
      const bad = {
        replay: "yes",
        "replay.timeToLive": { timeToLive: Infinity },
        "replay.maxBytes": { maxBytes: 0 },
        "replay.size": { size: 1 }
      }
      for (const [option, replay] of Object.entries(bad)) {
        assert.strictEqual((yield* Effect.flip(SessionHost.make({ server, replay: replay as never }))).option, option)
      }
    })
  )
})

it.each(["legacy", "modern"] as const)("a key that was refused for its scope did not run (%s)", async (era) => {
  const server = () => {
    const made = new McpServer({ name: "shop", version: "1" })
    made.registerTool("agent", { scopeChallenge: requireScopes("write") }, () => ({ content: [] }))
    return made
  }
  const verify = ({ token }: { token: string }) => ({ principal: "alice", scopes: [token] })
  const auth = { resource: "https://shop.example/mcp", authorizationServers: ["https://login.example"], verify }
  const reader = (await serve({ auth, server, replay: true })).wire.with({ authorization: "Bearer read" })
  const key = await newKey(reader.in("modern"))
  const wire = era === "legacy" ? await reader.open() : reader.in(era)
  const verdicts = [await sent(wire, key, "a"), await sent(wire.with({ authorization: "Bearer write" }), key, "a")]
  assert.deepStrictEqual(verdicts, ["403", "did not run"])
})
