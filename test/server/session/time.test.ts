import { assert, describe, it } from "@effect/vitest"
import { Context, Effect, Exit, Fiber, Scope, Stream } from "effect"
import { TestClock } from "effect/testing"
import { AgentServer, SessionHost } from "mcp-sessions/server"
import { makeApp, settle } from "../support/app.ts"
import { Wire } from "../support/wire.ts"

const { promise } = Effect
const pass = (time: Parameters<typeof TestClock.adjust>[0]) =>
  settle.pipe(Effect.andThen(TestClock.adjust(time)), Effect.andThen(settle))

const start = Effect.fnUntraced(function* (options: Partial<SessionHost.Options> = {}, app = makeApp()) {
  const host = yield* SessionHost.make({ server: app.server, conversations: app.conversations, ...options })
  return { app, host, wire: new Wire(host.fetch) }
})

describe("a host over time", () => {
  it.effect("does not start a waiting turn when its session ends", () =>
    Effect.gen(function* () {
      const started: Array<string> = []
      const run = ({ request }: { request: string }) =>
        Effect.andThen(Effect.succeed(started.push(request)), Effect.never)
      const { wire } = yield* start({ server: AgentServer.make({ name: "agent", run }) })
      const session = yield* promise(() => wire.open())
      const calls = Promise.all([session.ask("first"), session.ask("second")])
      yield* settle
      yield* promise(() => session.close())
      yield* promise(() => calls)
      yield* settle
      assert.deepStrictEqual(started, ["first"])
    })
  )

  it.effect("deletes the conversation of a handler that ends while shutdown waits for it", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const app = makeApp()
      const slowly = (conversation: { id: string }) =>
        Effect.map(Effect.sleep(50), () => app.conversations.delete(conversation))
      const conversations = { ...app.conversations, delete: slowly }
      const { wire } = yield* Scope.provide(start({ conversations }, app), scope)
      const session = yield* promise(() => wire.open())
      const call = session.ask("wait")
      yield* promise(() => app.isWaiting)
      const stopping = yield* Effect.forkChild(Scope.close(scope, Exit.void))
      yield* pass("6 seconds")
      assert.strictEqual((yield* promise(() => call)).error.data.reason, "shutdown")
      app.release()
      yield* pass("1 second")
      yield* Fiber.join(stopping)
      assert.deepStrictEqual(app.deleted, app.created)
    })
  )

  it.effect("keeps at most 3 orphans waiting under steady load, and no call waits for a delete", () =>
    Effect.gen(function* () {
      const app = makeApp()
      const conversations = { create: app.conversations.create, delete: () => Effect.sleep(50) }
      const { wire, host } = yield* start({ stateless: true, conversations }, app)
      let most = 0
      for (let n = 0; n < 50; n++) {
        // The clock stands still during the call, so it could not return if it waited for a delete.
        assert.strictEqual((yield* promise(() => wire.ask("a"))).text, "a")
        most = Math.max(most, (yield* host.stats).backlog)
        yield* pass(20)
      }
      assert.strictEqual(most, 3)
      yield* pass(50)
      assert.deepInclude(yield* host.stats, { backlog: 0, deleted: 50 })
    })
  )

  it.effect("ends an idle session with no further call, though its GET stream is open", () =>
    Effect.gen(function* () {
      const { wire, app, host } = yield* start()
      const events = yield* Effect.forkChild(Stream.runCollect(Stream.take(host.events, 4)))
      yield* settle
      const session = yield* promise(() => wire.open())
      yield* promise(() => session.ask("a"))
      yield* pass("29 minutes")
      const stream = yield* promise(() => session.raw({ method: "GET" }))
      yield* pass("59 seconds")
      assert.strictEqual(app.histories.size, 1)
      yield* pass("1 second")
      assert.strictEqual(app.histories.size, 0)
      assert.include(yield* promise(() => stream.text()), ": keepalive")
      assert.strictEqual((yield* promise(() => session.ask("b"))).status, 404)
      const [principal, conversation] = [undefined, app.created[0]!]
      assert.deepStrictEqual(yield* Fiber.join(events), [
        { type: "opened", principal, conversation: undefined },
        { type: "created", principal, conversation },
        { type: "closed", reason: "idle", principal, conversation },
        { type: "deleted", principal, conversation }
      ])
    })
  )

  it.effect.each([false, true])("does not count a long call as idle (cancelled: %s)", (cancelled) =>
    Effect.gen(function* () {
      const { wire, app } = yield* start({ idleTimeToLive: "1 minute" })
      const session = yield* promise(() => wire.open())
      const call = session.ask("wait", {}, { id: "long" })
      yield* promise(() => app.isWaiting)
      if (cancelled) yield* promise(() => session.cancel("long"))
      yield* pass("10 minutes")
      app.release()
      assert.strictEqual((yield* promise(() => call)).text, cancelled ? undefined : "wait")
      yield* pass("59 seconds")
      assert.strictEqual((yield* promise(() => session.ask("b"))).text, "wait,b")
    })
  )

  it.effect("deletes a multiTurn conversation when it has been idle, which a stranger cannot put off", () =>
    Effect.gen(function* () {
      const app = makeApp()
      const principal = ({ request }: { request: Request }) => Effect.succeed(request.headers.get("x-user"))
      const { wire } = yield* start({ server: app.multiTurn, principal, idleTimeToLive: "1 minute" }, app)
      const alice = wire.in("modern").with({ "x-user": "alice" })
      const id = (yield* promise(() => alice.ask("a"))).result.structuredContent
      yield* pass("50 seconds")
      assert.strictEqual((yield* promise(() => alice.ask("b", id))).text, "a,b")
      yield* pass("50 seconds")
      yield* promise(() => alice.with({ "x-user": "bob" }).ask("x", id))
      yield* pass("10 seconds")
      assert.strictEqual(app.histories.size, 0)
      assert.isTrue((yield* promise(() => alice.ask("c", id))).result.isError)
    })
  )

  it.effect("gives callbacks their services, and deletes only after an interrupted turn's finalizers", () => {
    class Journal extends Context.Service<Journal, Array<string>>()("Journal") {}
    const note = (line: string) => Journal.useSync((journal) => journal.push(line))
    const journal: Array<string> = []
    const layer = SessionHost.layer({
      server: AgentServer.make({
        name: "agent",
        run: () => note("run").pipe(Effect.andThen(Effect.never), Effect.ensuring(Effect.delay(note("cleaned"), 100)))
      }),
      conversations: { create: () => note("create"), delete: () => note("delete") }
    })
    return Effect.gen(function* () {
      const host = yield* SessionHost
      const session = yield* promise(() => new Wire(host.fetch).open())
      void session.ask("a")
      yield* settle
      yield* promise(() => session.close())
      yield* pass(99)
      assert.deepStrictEqual(journal, ["create", "run"])
      yield* pass(1)
      assert.deepStrictEqual(journal, ["create", "run", "cleaned", "delete"])
    }).pipe(Effect.provide(layer), Effect.provideService(Journal, journal))
  })
})
