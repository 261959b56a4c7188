import { assert, describe, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Scope } from "effect"
import { LeaseMap, Reaper, SessionStore } from "mcp-sessions"
import { Supervisor } from "../../src/core/internal/supervisor.ts"
import { defectsCounted, fibersLeftBy, killFirstRunOf } from "../support/defects.ts"
import { advance, captureLogs } from "../support/pool.ts"

describe("the supervisor", () => {
  it.effect("restarts a loop after each defect, backing off, and logs and counts each", () =>
    Effect.gen(function* () {
      const logs = captureLogs()
      const supervisor = yield* Effect.provide(Supervisor.make("owner"), logs.layer)
      const starts: Array<number> = []
      const dying = Effect.suspend(() =>
        starts.push(supervisor.clock.currentTimeMillisUnsafe()) < 5 ? Effect.die("a bug") : Effect.succeed("done")
      )
      const loop = supervisor.loop("chore", dying)
      yield* advance("2 seconds")
      assert.strictEqual(yield* Fiber.join(loop), "done")
      assert.deepStrictEqual(starts, [0, 100, 300, 700, 1500])
      assert.deepStrictEqual([logs.lines.length, yield* defectsCounted("owner", "chore")], [4, 4])
    })
  )

  it.effect("reports the defect of a single task, and neither a failure nor an interruption", () =>
    Effect.gen(function* () {
      const supervisor = yield* Effect.provide(Supervisor.make("single"), captureLogs().layer)
      for (const end of [Effect.die("a bug"), Effect.fail("expected"), Effect.interrupt]) supervisor.fork("once", end)
      assert.strictEqual(yield* defectsCounted("single", "once"), 1)
    })
  )
})

describe("a loop of the reaper that dies with a defect carries on", () => {
  it.effect("worker", () =>
    Effect.gen(function* () {
      const killed = yield* killFirstRunOf("reaper worker")
      const reaper = yield* Reaper.make({ concurrency: 1, delete: () => Effect.void })
      yield* reaper.add({ id: "a" })
      yield* advance("1 second")
      assert.deepStrictEqual([killed.deaths, (yield* reaper.stats).deleted], [1, 1])
    })
  )

  it.effect("sweep", () =>
    Effect.gen(function* () {
      const store = { ...(yield* SessionStore.makeMemory()), durable: true }
      const make = (options: Pick<Parameters<typeof Reaper.make>[0], "delete">) =>
        Effect.provideService(Reaper.make({ namespace: "shared", ...options }), SessionStore, store)
      const scope = yield* Scope.make()
      yield* (yield* Scope.provide(make({ delete: () => Effect.fail("down") }), scope)).add({ id: "left behind" })
      yield* Scope.close(scope, Exit.void)
      const killed = yield* killFirstRunOf("reaper sweep")
      const heir = yield* make({ delete: () => Effect.void })
      yield* advance("3 minutes")
      assert.deepStrictEqual([killed.deaths, (yield* heir.stats).deleted], [1, 1])
    })
  )
})

it.effect("no fiber of a LeaseMap or a Reaper is left after shutdown", () =>
  Effect.gen(function* () {
    const { started, left } = yield* fibersLeftBy(
      Effect.gen(function* () {
        const map = yield* LeaseMap.make({ open: ({ key }) => Effect.succeed(key), maxLifetime: "1 hour" })
        yield* Effect.forEach(["a", "b"], (key) => map.use(key, Effect.succeed))
        yield* (yield* Reaper.make({ delete: () => Effect.void })).add({ id: "a" })
      })
    )
    assert.isAbove(started, 3)
    assert.strictEqual(left, 0)
  })
)
