/** A call's hold is taken in the trip that confirms its record. */
import { randomUUID } from "node:crypto"
import { assert, describe, it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Deferred, Effect, Fiber, Layer } from "effect"
import { SessionStore } from "mcp-sessions"
import type { Connection } from "mcp-sessions/server"
import { layerFromUrl } from "../../../src/adapters/promise/storeUrl.ts"
import { describeStores } from "../../support/stores.ts"
import { makeApp, settle } from "../support/app.ts"
import { cluster, DOWN, type Link, pass } from "../support/cluster.ts"

const { promise } = Effect

/** The operations on records and holds that are made from now on, but for those of the sweeps. */
const tripsOf = (link: Link): Array<string> => {
  const trips: Array<string> = []
  link.intercept = (name, { space }, operation) => {
    if (space.startsWith("v1/host/") && name !== "claim") trips.push(name)
    return operation
  }
  return trips
}

const holdingServer = ({ withConversation }: Connection) => {
  const server = new McpServer({ name: "holding", version: "1" })
  server.registerTool("agent", {}, () => withConversation(({ id }) => ({ content: [{ type: "text", text: id }] })))
  return server
}

describeStores("a call on an open session", (store) => {
  it.live.each([
    { name: "an agent", options: {} },
    { name: "an McpServer", options: { server: holdingServer } }
  ])("takes two trips to the store with $name", ({ options }) =>
    Effect.gen(function* () {
      // No heartbeat or renewal falls within the test.
      const { a, records } = yield* cluster({
        namespace: randomUUID(),
        reaper: { holdTimeToLive: "1 hour" },
        ...options
      })
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      const trips = tripsOf(a.link)
      for (const request of ["b", "c"]) assert.strictEqual((yield* promise(() => session.ask(request))).status, 200)
      assert.deepStrictEqual(trips, ["createAndExtend", "remove", "createAndExtend", "remove"])
      yield* Effect.repeat(records("holds"), { until: (holds) => holds.length === 0 })
    }).pipe(Effect.scoped, Effect.provide(layerFromUrl(store.url)))
  )
})

const UNFIT = { name: "agent", arguments: {} }

const reserving = Layer.effect(
  SessionStore,
  Effect.map(SessionStore.makeMemory(), (store) => ({
    ...store,
    durable: true,
    createAndExtend: ({ create, extend }) =>
      Effect.all({ version: store.create(create), extended: store.extend(extend) })
  }))
)

describe("a reserved hold", () => {
  const setUp = Effect.fnUntraced(function* (app = makeApp()) {
    const made = yield* cluster({}, app)
    yield* Effect.addFinalizer(() => Effect.sync(app.release))
    const session = yield* promise(() => made.a.wire.open())
    yield* promise(() => session.ask("a"))
    return { ...made, session }
  })
  type Made = Effect.Success<ReturnType<typeof setUp>>
  const test = (name: string, body: (made: Made) => Generator<Effect.Effect<any, unknown, any>, void, any>) =>
    it.effect(name, () =>
      Effect.flatMap(setUp(), Effect.fnUntraced(body)).pipe(Effect.scoped, Effect.provide(reserving))
    )

  test("is released, and runs nothing, if another replica has ended the session", function* ({
    session,
    b,
    app,
    records
  }) {
    yield* promise(() => session.via(b.wire).close())
    assert.strictEqual((yield* promise(() => session.ask("b"))).status, 404)
    yield* settle
    assert.deepStrictEqual([app.signals.length, yield* records("holds")], [1, []])
  })

  test("is released when its call runs no handler, and the next call locks nothing", function* ({
    session,
    a,
    records
  }) {
    yield* promise(() => session.request("tools/call", UNFIT))
    yield* settle
    assert.isEmpty(yield* records("holds"))
    const trips = tripsOf(a.link)
    yield* promise(() => session.request("tools/call", UNFIT))
    assert.deepStrictEqual(trips, ["extend"])
  })

  test("that went unused is released before its host has shut down", function* ({ session, replica, records }) {
    const { wire, link, stop } = yield* replica({ drainTimeout: 5000 })
    yield* promise(() => session.via(wire).ask("b"))
    link.intercept = (name, _, operation) => (name === "remove" ? Effect.delay(operation, 50) : operation)
    yield* promise(() => session.via(wire).request("tools/call", UNFIT))
    const stopping = yield* Effect.forkChild(stop)
    yield* pass(1)
    yield* Fiber.join(stopping)
    assert.isEmpty(yield* records("holds"))
  })

  test("does not overtake a turn on another replica", function* ({ session, b, app }) {
    const first = session.via(b.wire).ask("wait")
    yield* promise(() => app.isWaiting)
    const second = session.ask("b")
    yield* pass(1)
    assert.lengthOf(app.signals, 2)
    app.release()
    yield* pass(1)
    assert.deepStrictEqual(
      [(yield* promise(() => first)).text, (yield* promise(() => second)).text],
      ["a,wait", "a,wait,b"]
    )
  })

  test("is not taken while a handler runs", function* ({ session, a, app }) {
    const first = session.ask("wait")
    yield* promise(() => app.isWaiting)
    const trips = tripsOf(a.link)
    const second = session.ask("b")
    yield* settle
    assert.deepStrictEqual(trips, ["extend"])
    app.release()
    yield* promise(() => Promise.all([first, second]))
  })

  test("goes to a call that has overtaken its own, once the store has answered", function* ({ session, a, app }) {
    const answered = yield* Deferred.make<void>()
    a.link.intercept = (name, _, operation) =>
      name === "createAndExtend" ? Effect.tap(operation, Deferred.await(answered)) : operation
    const slow = session.ask("slow")
    yield* settle
    const fast = session.ask("fast")
    yield* settle
    assert.lengthOf(app.signals, 1)
    yield* Deferred.succeed(answered, undefined)
    assert.deepStrictEqual(
      [(yield* promise(() => fast)).text, (yield* promise(() => slow)).text],
      ["a,fast", "a,fast,slow"]
    )
  })

  test("whose answer is lost neither fails its call nor stays", function* ({ session, a, records }) {
    a.link.intercept = (name, _, operation) =>
      name === "createAndExtend" ? Effect.andThen(operation, DOWN) : operation
    assert.strictEqual((yield* promise(() => session.ask("b"))).text, "a,b")
    assert.isEmpty(yield* records("holds"))
  })

  it.effect("is released early under a long call that does not use the conversation", () =>
    Effect.gen(function* () {
      const app = makeApp()
      const server = (connection: Connection) => {
        const made = app.server(connection)
        made.registerTool("slow", {}, () => new Promise(() => {}))
        return made
      }
      const { session, records } = yield* setUp({ ...app, server })
      void session.request("tools/call", { name: "slow" })
      yield* settle
      assert.lengthOf(yield* records("holds"), 1)
      yield* pass(0.5)
      assert.isEmpty(yield* records("holds"))
    }).pipe(Effect.scoped, Effect.provide(reserving))
  )
})
