import { assert, describe, it } from "@effect/vitest"
import { InMemoryTransport } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Connection } from "mcp-sessions/server"
import { defectsCounted, fibersLeftBy, killFirstRunOf } from "../support/defects.ts"
import { makeApp, settle } from "./support/app.ts"
import { cluster, pass } from "./support/cluster.ts"

const { promise } = Effect

/** A cluster in which the first run of each loop of this task dies. `reported` checks that every death was reported. */
const clusterThatLoses = Effect.fnUntraced(function* (task: string, options: Parameters<typeof cluster>[0] = {}) {
  const killed = yield* killFirstRunOf(task)
  const name = crypto.randomUUID()
  const replicas = yield* cluster({ name, ...options })
  const reported = Effect.map(defectsCounted(name, task), (counted) => {
    const logged = replicas.logs.filter((line) => line.includes(`"${task}" died with a defect`))
    assert.isAbove(killed.deaths, 0)
    assert.deepStrictEqual([counted, logged.length], [killed.deaths, killed.deaths])
  })
  return { ...replicas, reported }
})

describe("after a defect", () => {
  it.effect("keep-alive still writes to a quiet stream", () =>
    Effect.gen(function* () {
      const { a, reported } = yield* clusterThatLoses("keep-alive")
      const session = yield* promise(() => a.wire.open())
      const stream = yield* promise(() => session.raw({ method: "GET" }))
      yield* pass(21)
      yield* promise(() => session.close())
      assert.include(yield* promise(() => stream.text()), ": keepalive")
      yield* reported
    })
  )

  it.effect("the heartbeat still keeps a session alive through a call longer than its idle time", () =>
    Effect.gen(function* () {
      const { app, a, b, reported } = yield* clusterThatLoses("heartbeat", { idleTimeToLive: 10_000 })
      const session = yield* promise(() => a.wire.open())
      const call = session.ask("wait")
      yield* promise(() => app.isWaiting)
      yield* pass(30)
      app.release()
      yield* promise(() => call)
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("b"))).text, "wait,b")
      yield* reported
    })
  )

  it.effect.each(["session", "request"])("a hold is still renewed, and its lapse still noticed (%s)", (kind) =>
    Effect.gen(function* () {
      const { app, a, reported } = yield* clusterThatLoses("hold renewal")
      const call = (kind === "session" ? yield* promise(() => a.wire.open()) : a.wire.in("modern")).ask("wait")
      yield* promise(() => app.isWaiting)
      yield* pass(30)
      assert.isFalse(app.signals[0]!.aborted)
      a.link.state = "down"
      yield* pass(13)
      assert.strictEqual(app.signals[0]!.reason?.reason, "lapsed")
      app.release()
      yield* promise(() => call)
      yield* reported
    })
  )

  it.effect("a release that failed is still tried again", () =>
    Effect.gen(function* () {
      const { app, a, records, reported } = yield* clusterThatLoses("hold release retries")
      const call = (yield* promise(() => a.wire.open())).ask("wait")
      yield* promise(() => app.isWaiting)
      a.link.state = "down"
      app.release()
      yield* promise(() => call)
      a.link.state = "up"
      assert.lengthOf(yield* records("holds"), 1)
      yield* pass(2)
      assert.lengthOf(yield* records("holds"), 0)
      yield* reported
    })
  )

  it.effect("the holds of a replica that died are still removed", () =>
    Effect.gen(function* () {
      const { store, records, reported } = yield* clusterThatLoses("lapsed hold sweep")
      yield* store.create({ space: "v1/host/holds/app", id: "key/turn", value: "dead/1", timeToLive: 1000 })
      yield* pass(14)
      assert.lengthOf(yield* records("holds"), 1)
      yield* pass(2)
      assert.lengthOf(yield* records("holds"), 0)
      yield* reported
    })
  )

  it.effect.each(["reaper worker", "reaper sweep"])("%s still deletes what a stopped replica left", (task) =>
    Effect.gen(function* () {
      const { app, a, reported } = yield* clusterThatLoses(task, { idleTimeToLive: 10_000 })
      yield* promise(async () => (await a.wire.open()).ask("a"))
      yield* a.stop
      yield* pass(40)
      assert.deepStrictEqual([app.created.length, app.deleted], [1, app.created])
      yield* reported
    })
  )
})

it.effect.each(["direct", "wrapped"])("no fiber is left after shutdown, whatever was going on (%s)", (form) =>
  Effect.gen(function* () {
    const app = makeApp()
    const server = form === "direct" ? app.server : (connection: Connection) => app.server(connection)
    const busyHost = Effect.gen(function* () {
      const { a, b } = yield* cluster({ server }, app)
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.raw({ method: "GET" }))
      yield* promise(() => a.wire.in("modern").start("subscriptions/listen", { notifications: {} }))
      yield* a.host.connect(InMemoryTransport.createLinkedPair()[0])
      // One turn ignores its signal, one waits for it here and one on the other replica, and one has no session.
      for (const client of [session, session, session.via(b.wire), a.wire.in("modern")]) {
        void client.ask("wait")
        yield* settle
      }
      assert.lengthOf(app.signals, 2)
    })
    const { started, left } = yield* fibersLeftBy(busyHost)
    assert.isAbove(started, 20)
    assert.strictEqual(left, 0)
  })
)
