import { assert, describe, it } from "@effect/vitest"
import { InMemoryTransport, McpServer } from "@modelcontextprotocol/server"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { type HostedServer, SessionHost } from "mcp-sessions/server"
import { captureLogs, gate, settle } from "../support/app.ts"
import { INITIALIZE, Wire } from "../support/wire.ts"

const pass = (millis: number) => settle.pipe(Effect.andThen(TestClock.adjust(millis)), Effect.andThen(settle))

const start = Effect.fnUntraced(function* (server: SessionHost.Options["server"]) {
  const { logs, layer } = captureLogs()
  const host = yield* Effect.provide(SessionHost.make({ server, capacity: 1 }), layer)
  return { host, logs, wire: new Wire(host.fetch) }
})

const working = () => new McpServer({ name: "s", version: "1" })

describe("a server factory", () => {
  for (const era of ["legacy", "modern"] as const) {
    it.effect(`that hangs loses its place after 30 seconds, and its late server is closed (${era})`, () =>
      Effect.gen(function* () {
        const late = gate<HostedServer>()
        let [made, closed] = [0, 0]
        const { wire, logs } = yield* start(() => (made++ === 0 ? late.opened : working()))
        const greet = () =>
          era === "legacy" ? wire.request("initialize", INITIALIZE) : wire.in(era).request("server/discover")
        const first = greet()
        yield* pass(29_999)
        assert.deepStrictEqual([(yield* Effect.promise(greet)).status, logs], [503, []])
        yield* pass(1)
        assert.strictEqual((yield* Effect.promise(() => first)).status, 500)
        assert.match(logs.join(), /^Error: host: the server factory.* within 30000 ms/)
        assert.strictEqual((yield* Effect.promise(greet)).status, 200)
        late.open({ connect: async () => {}, close: async () => void closed++ })
        yield* settle
        assert.strictEqual(closed, 1)
      })
    )
  }

  it.effect("whose server never connects has the same limit, and that server is closed once", () =>
    Effect.gen(function* () {
      let closed = 0
      const { wire } = yield* start(() => ({ connect: () => gate().opened, close: async () => void closed++ }))
      const answer = wire.request("initialize", INITIALIZE)
      yield* pass(30_000)
      assert.deepStrictEqual([(yield* Effect.promise(() => answer)).status, closed], [500, 1])
    })
  )

  it.effect("that hangs fails connect", () =>
    Effect.gen(function* () {
      const { host } = yield* start(() => gate<HostedServer>().opened)
      const connecting = yield* Effect.forkChild(Effect.flip(host.connect(InMemoryTransport.createLinkedPair()[0])))
      yield* pass(30_000)
      assert.include(yield* Fiber.join(connecting), { _tag: "HostError", reason: "server" })
    })
  )

  it.effect("whose extension is never set up keeps no place for a subscriber who has left", () =>
    Effect.gen(function* () {
      const extensions = [{ id: "com.example/slow", setup: () => gate().opened }]
      const { host, wire } = yield* start(() => new McpServer({ name: "s", version: "1" }, { extensions }))
      const leave = new AbortController()
      const { signal } = leave
      void wire.in("modern").start("subscriptions/listen", { notifications: { toolsListChanged: true } }, { signal })
      yield* settle
      assert.strictEqual((yield* host.stats).open, 1)
      leave.abort()
      yield* settle
      assert.strictEqual((yield* host.stats).open, 0)
    })
  )
})
