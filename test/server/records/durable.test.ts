/** Replicas that share a store in one process, so that `TestClock` decides when things lapse. */
import { assert, describe, it } from "@effect/vitest"
import { McpServer } from "@modelcontextprotocol/server"
import { Effect, Fiber } from "effect"
import type { SessionStore } from "mcp-sessions"
import { gate, makeApp, settle } from "../support/app.ts"
import { cluster, pass } from "../support/cluster.ts"
import { eventsIn, INITIALIZE, read, type Wire } from "../support/wire.ts"

const { promise } = Effect

describe("replicas", () => {
  it.effect("serve each other's sessions, outlive a restart, and agree on DELETE", () =>
    Effect.gen(function* () {
      const { app, a, b, replica, records } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      yield* a.stop
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "a,b")
      const c = yield* replica()
      assert.strictEqual((yield* promise(() => session.via(c.wire).close())).status, 200)
      assert.strictEqual((yield* promise(() => session.via(b.wire).request("ping"))).status, 404)
      yield* c.host.drain
      assert.deepStrictEqual([app.created.length, app.deleted], [1, app.created])
      assert.deepStrictEqual([yield* records(), yield* records("holds")], [[], []])
    })
  )

  it.effect("run create once and turns one at a time", () =>
    Effect.gen(function* () {
      const { app, a, b } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      const first = session.ask("wait")
      yield* promise(() => app.isWaiting)
      const second = session.via(b.wire).ask("b")
      yield* pass(40)
      assert.strictEqual(app.signals.length, 1)
      app.release()
      yield* pass(1)
      assert.deepStrictEqual(
        [(yield* promise(() => first)).text, (yield* promise(() => second)).text],
        ["wait", "wait,b"]
      )
      assert.strictEqual(app.created.length, 1)
    })
  )

  it.effect("run create once for handlers that meet it on different replicas", () =>
    Effect.gen(function* () {
      let creates = 0
      const { a, b } = yield* cluster({
        conversations: { create: () => Effect.delay(Effect.succeed(++creates), "20 seconds") },
        server: (connection) => {
          const server = new McpServer({ name: "s", version: "1" })
          server.registerTool("agent", {}, () =>
            connection.withConversation(({ data }) => ({ content: [{ type: "text" as const, text: `${data}` }] }))
          )
          return server
        }
      })
      const session = yield* promise(() => a.wire.open())
      const calls = Promise.all([session.ask(""), session.via(b.wire).ask("")])
      yield* pass(21)
      assert.deepStrictEqual([(yield* promise(() => calls)).map(({ text }) => text), creates], [["1", "1"], 1])
    })
  )

  it.effect("delete nothing that a handler on another replica is still using", () =>
    Effect.gen(function* () {
      const { app, a, b } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      const call = session.ask("wait")
      yield* promise(() => app.isWaiting)
      yield* promise(() => session.via(b.wire).close())
      yield* pass(40)
      assert.strictEqual((yield* promise(() => call)).error.data.reason, "lost")
      assert.deepStrictEqual([app.signals[0]!.aborted, app.deleted], [true, []])
      app.release()
      yield* pass(2)
      assert.deepStrictEqual(app.deleted, app.created)
    })
  )

  it.effect("give delete the data of a create that finished after another replica had ended the session", () =>
    Effect.gen(function* () {
      const [created, deleted] = [gate<string>(), [] as Array<unknown>]
      const { a, b } = yield* cluster({
        conversations: {
          create: () => promise(() => created.opened),
          delete: ({ data }) => Effect.sync(() => deleted.push(data))
        }
      })
      const session = yield* promise(() => a.wire.open())
      void session.ask("a")
      yield* settle
      yield* promise(() => session.via(b.wire).close())
      yield* pass(2)
      created.open("folder")
      yield* pass(25)
      assert.deepStrictEqual(deleted, ["folder"])
    })
  )

  it.effect("count use on any replica, and a long call, against idle time", () =>
    Effect.gen(function* () {
      const { app, a, b } = yield* cluster({ idleTimeToLive: "20 seconds" })
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      const call = session.via(b.wire).ask("wait")
      yield* pass(45)
      app.release()
      assert.strictEqual((yield* promise(() => call)).text, "a,wait")
      yield* pass(19)
      assert.deepStrictEqual(app.deleted, [])
      yield* pass(1.5)
      assert.strictEqual((yield* promise(() => session.ask("b"))).status, 404)
      yield* pass(5)
      assert.deepStrictEqual(app.deleted, app.created)
    })
  )

  it.effect("only unload when full", () =>
    Effect.gen(function* () {
      const { app, a } = yield* cluster({ capacity: 1 })
      const sessions = [yield* promise(() => a.wire.open()), yield* promise(() => a.wire.open())]
      for (const session of sessions) yield* promise(() => session.ask("a"))
      for (const session of sessions) assert.strictEqual((yield* promise(() => session.ask("b"))).text, "a,b")
      assert.deepStrictEqual(app.deleted, [])
    })
  )

  it.effect("carry a multiTurn conversation, for its owner only", () =>
    Effect.gen(function* () {
      const app = makeApp()
      const principal = ({ request }: { request: Request }) => request.headers.get("x-user")
      const { a, b } = yield* cluster({ server: app.multiTurn, principal }, app)
      const alice = a.wire.in("modern").with({ "x-user": "alice" })
      const id = (yield* promise(() => alice.ask("a"))).result.structuredContent
      assert.isTrue((yield* promise(() => alice.via(b.wire).with({ "x-user": "bob" }).ask("x", id))).result.isError)
      b.link.state = "down"
      assert.strictEqual((yield* promise(() => alice.via(b.wire).ask("x", id))).status, 503)
      b.link.state = "up"
      assert.strictEqual((yield* promise(() => alice.via(b.wire).ask("b", id))).text, "a,b")
    })
  )

  it.effect("never take the answer to one replica's question for another's", () =>
    Effect.gen(function* () {
      const { a, b } = yield* cluster({
        server: () => {
          const server = new McpServer({ name: "s", version: "1" })
          server.registerTool("agent", {}, async ({ mcpReq }) => {
            const { action } = await mcpReq.elicitInput({
              message: "?",
              requestedSchema: { type: "object", properties: {} }
            })
            return { content: [{ type: "text", text: action }] }
          })
          return server
        }
      })
      const session = yield* promise(() => a.wire.open())
      const asked = (wire: Wire) =>
        promise(async () => {
          const [peek, rest] = (await wire.start("tools/call", { name: "agent" })).body!.tee()
          const [question] = eventsIn(Buffer.from((await peek.getReader().read()).value!).toString())
          return {
            id: question.id,
            answer: read(new Response(rest, { headers: { "content-type": "text/event-stream" } }))
          }
        })
      const [onA, onB] = [yield* asked(session), yield* asked(session.via(b.wire))]
      const reply = (wire: Wire, id: unknown, action: string) =>
        promise(() => wire.post({ jsonrpc: "2.0", id, result: { action } }))
      yield* reply(session.via(b.wire), onA.id, "cancel")
      yield* reply(session.via(b.wire), onB.id, "decline")
      yield* reply(session, onA.id, "cancel")
      assert.deepStrictEqual(
        [(yield* promise(() => onA.answer)).text, (yield* promise(() => onB.answer)).text],
        ["cancel", "decline"]
      )
    })
  )

  it.effect("keep sessions, but delete no conversation, with deleteOrphans off", () =>
    Effect.gen(function* () {
      const { app, a, b, records } = yield* cluster({ deleteOrphans: false })
      yield* promise(() => a.wire.in("modern").ask("a"))
      assert.deepStrictEqual(yield* records(), [])
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "a,b")
      yield* promise(() => session.close())
      yield* a.host.drain
      assert.deepStrictEqual([yield* records(), app.deleted], [[], []])
    })
  )
})

describe("a replica whose store is away", () => {
  it.effect.each(["down", "hung"] as const)("starts no turn, and answers 503 to all that needs it (%s)", (state) =>
    Effect.gen(function* () {
      const { app, a, b, logs } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      a.link.state = b.link.state = state
      const answers = Promise.all([
        session.request("ping"),
        session.ask("x"),
        session.via(b.wire).ask("x"),
        session.close(),
        a.wire.request("initialize", INITIALIZE),
        a.wire.in("modern").ask("x")
      ])
      yield* pass(10)
      assert.deepStrictEqual(
        (yield* promise(() => answers)).map(({ status }) => status),
        [200, 503, 503, 503, 503, 503]
      )
      a.link.state = b.link.state = "up"
      yield* pass(0.5)
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "a,b")
      assert.deepStrictEqual([app.created.length, logs.length], [1, 2])
    })
  )

  it.effect("loses no session that was in use through an outage longer than its idle time", () =>
    Effect.gen(function* () {
      const { app, a, b } = yield* cluster({ idleTimeToLive: "20 seconds" })
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      a.link.state = b.link.state = "down"
      for (let n = 0; n < 3; n++)
        yield* Effect.andThen(
          pass(9),
          promise(() => session.request("ping"))
        )
      b.link.state = "up"
      yield* pass(6)
      a.link.state = "up"
      yield* pass(6)
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "a,b")
      assert.deepStrictEqual(app.deleted, [])
    })
  )

  it.effect("tells nobody 404 for a session whose replica has yet to report its use", () =>
    Effect.gen(function* () {
      const principal = ({ request }: { request: Request }) => request.headers.get("x-user")
      const { a, b } = yield* cluster({ idleTimeToLive: "20 seconds", principal })
      const session = yield* promise(() => a.wire.with({ "x-user": "alice" }).open())
      const statusOnB = (wire: Wire) => promise(async () => (await wire.via(b.wire).request("ping")).status)
      yield* pass(12)
      a.link.state = b.link.state = "down"
      yield* promise(() => session.request("ping"))
      yield* pass(9)
      a.link.state = b.link.state = "up"
      assert.deepStrictEqual(
        [yield* statusOnB(session), yield* statusOnB(session.with({ "x-user": "bob" }))],
        [503, 404]
      )
      yield* pass(5)
      assert.strictEqual(yield* statusOnB(session), 200)
    })
  )

  it.effect("tells nobody 404 for a session that it unloads while it waits for the store", () =>
    Effect.gen(function* () {
      const { a, b } = yield* cluster({ idleTimeToLive: "20 seconds" })
      const session = yield* promise(() => a.wire.open())
      yield* pass(19)
      yield* promise(() => session.via(b.wire).request("ping"))
      a.link.state = "hung"
      const stream = session.raw({ method: "GET" })
      yield* pass(4)
      assert.strictEqual((yield* promise(() => stream)).status, 503)
    })
  )

  it.effect.each(["session", "request"])("aborts a handler before its hold lapses (%s)", (kind) =>
    Effect.gen(function* () {
      const { app, a } = yield* cluster()
      const call = (kind === "session" ? yield* promise(() => a.wire.open()) : a.wire.in("modern")).ask("wait")
      yield* promise(() => app.isWaiting)
      yield* pass(30)
      assert.deepStrictEqual([app.signals[0]!.aborted, app.deleted], [false, []])
      a.link.state = "hung"
      yield* pass(13)
      assert.deepStrictEqual([app.signals[0]!.reason?.reason, app.deleted], ["lapsed", []])
      a.link.state = "up"
      app.release()
      yield* pass(4)
      yield* promise(() => call)
    })
  )

  it.effect.each(["session", "request"])("gives delete the data of a create that it could not record (%s)", (kind) =>
    Effect.gen(function* () {
      const [created, deleted] = [gate<string>(), [] as Array<unknown>]
      const { a, records } = yield* cluster({
        idleTimeToLive: "30 seconds",
        conversations: {
          create: () => promise(() => created.opened),
          delete: ({ data }) => Effect.sync(() => deleted.push(data))
        }
      })
      const call = (kind === "session" ? yield* promise(() => a.wire.open()) : a.wire.in("modern")).ask("a")
      yield* settle
      a.link.state = "down"
      created.open("folder")
      yield* pass(20)
      assert.strictEqual((yield* promise(() => call)).status, 503)
      a.link.state = "up"
      yield* pass(40)
      assert.include(deleted, "folder")
      assert.deepStrictEqual(yield* records(), [])
    })
  )

  it.effect("deletes again, with its data, a conversation that was given up on while it was being created", () =>
    Effect.gen(function* () {
      const [created, deleted] = [gate<string>(), [] as Array<unknown>]
      let creates = 0
      const { a, b, records } = yield* cluster({
        conversations: {
          create: () => (++creates === 1 ? promise(() => created.opened) : Effect.void),
          delete: ({ data }) =>
            Effect.andThen(
              Effect.sync(() => deleted.push(data)),
              Effect.sleep("4 seconds")
            )
        }
      })
      const session = yield* promise(() => a.wire.open())
      void session.ask("a")
      yield* settle
      a.link.state = "down"
      yield* pass(16)
      yield* promise(() => session.via(b.wire).ask("b"))
      yield* pass(1)
      a.link.state = "up"
      created.open("folder")
      yield* pass(30)
      assert.deepStrictEqual([deleted, (yield* records()).length], [[undefined, "folder"], 1])
    })
  )

  it.effect("ends a session that its server closed meanwhile", () =>
    Effect.gen(function* () {
      const server = new McpServer({ name: "s", version: "1" })
      const { a, b, replica } = yield* cluster()
      const { link, wire } = yield* replica({ server: () => server })
      const session = yield* promise(() => wire.open())
      link.state = "down"
      yield* promise(() => server.close())
      yield* pass(2)
      link.state = "up"
      yield* pass(2)
      for (const other of [a, b])
        assert.strictEqual((yield* promise(() => session.via(other.wire).ask("a"))).status, 404)
    })
  )

  it.effect("does not fail a finished call for a failed release, and frees its turn soon after", () =>
    Effect.gen(function* () {
      const { app, a, b } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      const call = session.ask("wait")
      yield* promise(() => app.isWaiting)
      a.link.state = "down"
      app.release()
      assert.strictEqual((yield* promise(() => call)).text, "wait")
      a.link.state = "up"
      yield* pass(1)
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "wait,b")
    })
  )
})

describe("a replica that has just started", () => {
  it.effect("deletes its own orphans at once, and in a drain waits only for a record that has expired", () =>
    Effect.gen(function* () {
      const { app, a, b, replica } = yield* cluster({ idleTimeToLive: "5 seconds" })
      const [ended, left] = [yield* promise(() => a.wire.open()), yield* promise(() => a.wire.open())]
      for (const session of [ended, left]) yield* promise(() => session.ask("a"))
      yield* promise(() => ended.close())
      yield* a.host.drain
      assert.deepStrictEqual(app.deleted, [app.created[0]])

      yield* Effect.all([a.stop, b.stop, pass(6)])
      const drain = yield* Effect.forkChild((yield* replica()).host.drain)
      yield* pass(14.5)
      assert.deepStrictEqual([drain.pollUnsafe(), app.deleted.length], [undefined, 1])
      yield* pass(0.5)
      yield* Fiber.join(drain)
      assert.deepStrictEqual(app.deleted, app.created)
    })
  )
})

describe("a store that loses its data", () => {
  it.effect("costs no handler its conversation, though its hold is lost too", () =>
    Effect.gen(function* () {
      const { app, a, b, store } = yield* cluster()
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.via(b.wire).ask("a"))
      void session.ask("wait")
      yield* promise(() => app.isWaiting)
      a.link.state = "hung"
      for (const space of ["v1/markers", "v1/host/records/app", "v1/host/holds/app"]) {
        for (const record of yield* store.list({ space, prefix: "", limit: 10 }))
          yield* store.remove({ space, ...record })
      }
      yield* pass(14)
      assert.deepStrictEqual([app.signals[1]!.aborted, app.deleted], [true, []])
      app.release()
      yield* pass(8)
      assert.deepStrictEqual(app.deleted, app.created)
    })
  )
})

describe("a record that cannot be read", () => {
  it.effect.each([
    ["corrupt", "{not json", 404],
    ["newer than format 1", '{"format":2}', 503]
  ] as const)("is reported, left alone, and blocks nothing: %s", ([report, value, status]) =>
    Effect.gen(function* () {
      const { app, a, b, store, records, logs } = yield* cluster({ idleTimeToLive: "10 seconds" })
      const space = "v1/host/records/app"
      const damaged = yield* promise(() => a.wire.open())
      const [{ id, version }] = (yield* records()) as [SessionStore.Record]
      yield* store.write({ space, id, version, value, timeToLive: "1 second" })
      for (let n = 0; n < 300; n++) yield* store.create({ space, id: `other-${n}`, value, timeToLive: 0 })
      assert.strictEqual((yield* promise(() => damaged.via(b.wire).ask("a"))).status, status)
      yield* promise(async () => (await a.wire.open()).ask("a"))
      yield* pass(16)
      assert.deepStrictEqual([app.created.length, app.deleted], [1, app.created])
      assert.deepStrictEqual(
        (yield* records()).map((record) => record.value),
        Array(301).fill(value)
      )
      assert.isTrue(logs.length > 0 && logs.every((line) => line.includes(report)))
    })
  )
})
