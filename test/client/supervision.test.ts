import { assert, describe, it } from "@effect/vitest"
import { Effect, Fiber, Option, Stream } from "effect"
import { SessionStore } from "mcp-sessions"
import { defectsCounted, fibersLeftBy, killFirstRunOf } from "../support/defects.ts"
import { advance, never, settle, withFake } from "../support/pool.ts"

const retaining = Effect.fnUntraced(function* (
  name: string,
  change: (store: SessionStore.Service) => object = () => ({})
) {
  const store = yield* SessionStore.makeMemory()
  const keys: Array<SessionStore.Key> = []
  const create: typeof store.create = (input) =>
    Effect.tap(store.create(input), () => Effect.sync(() => keys.push(input)))
  const given = { ...store, create, ...change(store) }
  const made = yield* Effect.provideService(withFake({ name, retain: "1 minute", retry: never }), SessionStore, given)
  return { ...made, record: Effect.suspend(() => Effect.map(store.read(keys[0]!), Option.getOrUndefined)) }
})

const died = (logs: ReadonlyArray<string>, task: string) =>
  logs.filter((line) => line.includes(`"${task}" died`)).length

describe("a loop of the pool that dies with a defect is logged and counted, and carries on", () => {
  it.effect("timers", () =>
    Effect.gen(function* () {
      const killed = yield* killFirstRunOf("timers")
      const { pool, logs } = yield* withFake({ name: "timers-pool" })
      const call = yield* Effect.forkChild(
        Effect.flip(pool.session().callTool("sleep", { seconds: 30 }, { timeout: 2000 }))
      )
      yield* advance("2 seconds")
      assert.include(yield* Fiber.join(call), { _tag: "OutcomeUnknown", reason: "timeout" })
      assert.isAbove(killed.deaths, 0)
      assert.deepStrictEqual(
        [died(logs, "timers"), yield* defectsCounted("timers-pool", "timers")],
        [killed.deaths, killed.deaths]
      )
    })
  )

  it.effect("listen", () =>
    Effect.gen(function* () {
      yield* killFirstRunOf("listen")
      const { pool, fake, logs } = yield* withFake({ name: "listen-pool" })
      const heard = yield* Effect.forkChild(Stream.runHead(pool.session().notifications))
      yield* advance("1 second")
      yield* fake.notify({ method: "notifications/tools/list_changed" })
      assert.isTrue(Option.isSome(yield* Fiber.join(heard)))
      assert.deepStrictEqual([died(logs, "listen"), yield* defectsCounted("listen-pool", "listen")], [1, 1])
    })
  )

  it.effect("retention flush", () =>
    Effect.gen(function* () {
      yield* killFirstRunOf("retention flush")
      const { pool, record, logs } = yield* retaining("flush-pool")
      yield* pool.session().ping()
      yield* advance("3 minutes")
      assert.include(yield* record, { expired: false })
      assert.strictEqual(died(logs, "retention flush"), 1)
    })
  )

  it.effect("retention sweep", () =>
    Effect.gen(function* () {
      yield* killFirstRunOf("retention sweep")
      const { pool, record, logs } = yield* retaining("sweep-pool")
      yield* pool.session().ping()
      assert.isDefined(yield* record)
      yield* advance("20 minutes")
      assert.isUndefined(yield* record)
      assert.strictEqual(died(logs, "retention sweep"), 1)
    })
  )
})

describe("a user's store that dies with a defect", () => {
  it.effect("is logged, and the renewals go on", () =>
    Effect.gen(function* () {
      let extensions = 0
      const { pool, record, logs } = yield* retaining("defect-pool", (store) => ({
        extend: (input) => (extensions++ === 0 ? Effect.die(new Error("a bug")) : store.extend(input))
      }))
      yield* pool.session().ping()
      yield* advance("3 minutes")
      assert.include(yield* record, { expired: false })
      assert.isTrue(logs.some((line) => line.includes("The store died with a defect")))
    })
  )

  it.effect("fails a call as Unavailable, also if it throws", () =>
    Effect.gen(function* () {
      const { pool } = yield* retaining("throwing-pool", () => ({
        read: () => {
          throw new Error("a bug")
        }
      }))
      assert.include(yield* Effect.flip(pool.session().ping()), { _tag: "Unavailable", reason: "store" })
    })
  )
})

it.effect("no fiber of a pool is left after shutdown", () =>
  Effect.gen(function* () {
    const { started, left } = yield* fibersLeftBy(
      Effect.gen(function* () {
        const { pool, fake } = yield* retaining("tidy-pool")
        const reader = yield* Effect.forkChild(Stream.runDrain(pool.session().notifications))
        yield* pool.session({ principal: "a" }).callTool("count", {}, { onProgress: () => {} })
        yield* Effect.raceFirst(pool.session({ principal: "b" }).callTool("sleep", { seconds: 30 }), settle)
        yield* fake.forgetSessions
        yield* (yield* pool.lease({ principal: "c" })).ping()
        yield* Effect.flip(pool.session({ principal: "a" }).ping())
        yield* pool.invalidate({ principal: "a" })
        yield* Fiber.interrupt(reader)
      })
    )
    assert.isAbove(started, 10)
    assert.strictEqual(left, 0)
  })
)
