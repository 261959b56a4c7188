/** Who may serve and who may delete, on real stores. They keep their own time, so these tests wait for what they expect. */
import { execFileSync } from "node:child_process"
import { randomUUID } from "node:crypto"
import { assert, expect, it } from "@effect/vitest"
import { createClient } from "@libsql/client"
import { Effect } from "effect"
import type { SessionHost } from "mcp-sessions/server"
import { layerFromUrl } from "../../../src/adapters/promise/storeUrl.ts"
import { PASSWORD, postgresTool } from "../../support/storeServers.ts"
import { describeStores, type TestStore } from "../../support/stores.ts"
import { eventually } from "../support/app.ts"
import { cluster, DOWN } from "../support/cluster.ts"
import { saturate } from "../support/load.ts"
import type { Wire } from "../support/wire.ts"

const { promise } = Effect

const until = (check: () => unknown): Effect.Effect<unknown> => promise(() => eventually(check))

const openMany = (wire: Wire, count: number): Effect.Effect<Array<Wire>> =>
  promise(() => Promise.all(Array.from({ length: count }, () => wire.open())))

const flush = async ({ kind, url }: TestStore): Promise<void> => {
  const statement = "DELETE FROM mcp_sessions_v1"
  if (kind === "postgres") execFileSync(postgresTool("psql"), ["-c", statement, url])
  else if (kind === "redis") {
    execFileSync("redis-cli", ["-p", new URL(url).port, "FLUSHALL"], {
      env: { ...process.env, REDISCLI_AUTH: PASSWORD }
    })
  } else {
    const client = createClient({ url: url.replace("sqlite:", "file:") })
    await eventually(() => client.executeMultiple(statement))
    client.close()
  }
}

describeStores("replicas", (server) => {
  type Cluster = Effect.Success<ReturnType<typeof cluster>>
  const test = (
    name: string,
    options: Partial<SessionHost.Options>,
    body: (cluster: Cluster) => Effect.Effect<void, unknown, any>
  ) =>
    it.live(name, () =>
      cluster({ namespace: randomUUID(), ...options }).pipe(
        Effect.flatMap((made) => Effect.ensuring(body(made), Effect.sync(made.app.release))),
        Effect.scoped,
        Effect.provide(layerFromUrl(server.url))
      )
    )

  test(
    "lose nothing to one that starts as an outage ends",
    { idleTimeToLive: 1000, reaper: { holdTimeToLive: 60_000, sweepInterval: 20 } },
    Effect.fnUntraced(function* ({ app, a, b, replica, records }) {
      yield* b.stop
      const calls = (yield* openMany(a.wire, 20)).map((session) => session.ask("wait"))
      yield* until(() => expect(app.signals).toHaveLength(20))
      a.link.state = "down"
      yield* Effect.repeat(Effect.delay(records(), 50), { until: (all) => all.every(({ expired }) => expired) })

      const late = yield* replica()
      let sweeps = 0
      late.link.intercept = (name, _, operation) =>
        Effect.tap(
          operation,
          Effect.sync(() => name === "claim" && sweeps++)
        )
      yield* until(() => expect(sweeps).toBeGreaterThan(3))
      a.link.state = "up"
      yield* Effect.repeat(Effect.delay(records(), 50), { until: (all) => !all.some(({ expired }) => expired) })
      app.release()
      const answers = yield* promise(() => Promise.all(calls))
      assert.deepStrictEqual([answers.map(({ text }) => text), app.deleted], [Array(20).fill("wait"), []])
    })
  )

  test(
    "are cleaned up after by one that starts only to drain",
    { idleTimeToLive: 1500 },
    Effect.fnUntraced(function* ({ app, a, b, replica, records }) {
      yield* promise(async () => (await a.wire.open()).ask("a"))
      yield* Effect.all([a.stop, b.stop])
      yield* Effect.repeat(Effect.delay(records(), 50), { until: ([record]) => record!.expired })
      const job = yield* replica({ reaper: { holdTimeToLive: 1000, sweepInterval: "1 hour" } })
      yield* job.host.drain
      assert.deepStrictEqual([app.deleted.length, yield* records()], [1, []])
    })
  )

  test(
    "repeat a failed write of a turn's lock, or refuse the turn unrun",
    {},
    Effect.fnUntraced(function* ({ app, a, b }) {
      const session = yield* promise(() => a.wire.open())
      const first = session.ask("wait")
      yield* promise(() => app.isWaiting)
      let [writes, failures] = [0, Infinity]
      b.link.intercept = (name, { id }, operation) =>
        name === "create" && id?.endsWith("/turn") && ++writes <= failures ? DOWN : operation
      assert.strictEqual((yield* promise(() => session.via(b.wire).ask("refused"))).status, 503)

      writes = 0
      failures = 1
      const second = session.via(b.wire).ask("b")
      yield* until(() => expect(writes).toBeGreaterThan(3))
      assert.strictEqual(app.signals.length, 1)
      app.release()
      assert.deepStrictEqual(
        [(yield* promise(() => first)).text, (yield* promise(() => second)).text],
        ["wait", "wait,b"]
      )
    })
  )

  test(
    "stop serving, when alone in losing the store, before another deletes",
    { idleTimeToLive: 1500, reaper: { holdTimeToLive: 1500, sweepInterval: 50 } },
    Effect.fnUntraced(function* ({ app, a }) {
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      a.link.state = "down"
      const statuses = promise(async () => [(await session.ask("x")).status, (await session.request("ping")).status])
      yield* Effect.repeat(Effect.delay(statuses, 50), { until: () => app.deleted.length > 0 })
      assert.deepStrictEqual([yield* statuses, app.signals.length], [[503, 503], 1])
      a.link.state = "up"
      assert.deepStrictEqual(yield* statuses, [404, 404])
    })
  )

  test(
    "delete what they have loaded when the store is emptied, and warn",
    { reaper: { holdTimeToLive: 1500 } },
    Effect.fnUntraced(function* ({ app, a, logs }) {
      const sessions = yield* openMany(a.wire, 9)
      for (const session of sessions) yield* promise(() => session.ask("a"))
      yield* a.host.drain
      yield* promise(() => flush(server))
      // Some learn of it from a call, some from a DELETE, and the rest stay idle.
      for (const session of sessions.slice(0, 3))
        assert.strictEqual((yield* promise(() => session.ask("b"))).status, 404)
      for (const session of sessions.slice(3, 6)) yield* promise(() => session.close())
      yield* until(() => expect(new Set(app.deleted)).toEqual(new Set(app.created)))
      assert.strictEqual(app.created.length, 9)
      assert.isTrue(logs.some((line) => /^Warn: .*has lost its records/.test(line)))
    })
  )

  test(
    "wait for a store that hangs only once",
    { storeTimeout: 1000 },
    Effect.fnUntraced(function* ({ a }) {
      const session = yield* promise(() => a.wire.open())
      yield* promise(() => session.ask("a"))
      yield* promise(() => server.hang())
      yield* promise(() => session.request("ping"))
      const sent: Array<string> = []
      a.link.intercept = (name, { space }, operation) => {
        if (space.startsWith("v1/host/")) sent.push(name)
        return operation
      }
      const statuses = promise(async () => [(await session.request("ping")).status, (await session.ask("b")).status])
      assert.deepStrictEqual([yield* statuses, sent], [[200, 503], []])
      yield* promise(() => server.start())
      yield* until(async () => expect((await session.ask("c")).text).toBe("a,c"))
    })
  )

  // The clock stands still, since the reaper rightly stops adding helpers on a machine that takes a second for an orphan.
  it.effect("delete as fast as callers leave orphans", () =>
    Effect.gen(function* () {
      const { a } = yield* cluster({ namespace: randomUUID(), reaper: { maxBacklog: 700, holdTimeToLive: "1 hour" } })
      assert.deepStrictEqual(yield* promise(() => saturate(a.wire, 1400)), new Set([200]))
      yield* a.host.drain
    }).pipe(Effect.scoped, Effect.provide(layerFromUrl(server.url)))
  )
})
