import { assert, describe, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Logger, Scope } from "effect"
import { TestClock } from "effect/testing"
import { Reaper, SessionStore, StoreError } from "mcp-sessions"

const ids = (count: number, prefix = "id"): Array<string> => Array.from({ length: count }, (_, n) => `${prefix}-${n}`)

const addAll = (reaper: Reaper.Reaper, list: ReadonlyArray<string>) =>
  Effect.forEach(list, (id) => reaper.add({ id }), { discard: true })

/** In small steps, so that work which a timer sets off has started before the next is due. */
const pass = (millis: number, step = 10) =>
  Effect.forEach(ids(millis / step), () => Effect.andThen(Effect.yieldNow, TestClock.adjust(step)), { discard: true })

const warnings = () => {
  const lines: Array<string> = []
  const logger = Logger.make(({ logLevel, message }) => void (logLevel === "Warn" && lines.push(String(message))))
  return { lines, layer: Logger.layer([logger]) }
}

describe("Reaper", () => {
  it.effect("never runs more deletes than its concurrency, and drains what is added meanwhile", () =>
    Effect.gen(function* () {
      let running = 0
      let most = 0
      const reaper = yield* Reaper.make({
        concurrency: 4,
        delete: () =>
          Effect.gen(function* () {
            most = Math.max(most, ++running)
            yield* Effect.sleep(10)
            running--
          })
      })
      yield* addAll(reaper, ids(200))
      yield* pass(100)
      yield* addAll(reaper, ids(40, "late"))
      yield* pass(520)
      assert.strictEqual(most, 4)
      assert.deepStrictEqual(yield* reaper.stats, { backlog: 0, deleted: 240, failures: 0 })
    })
  )

  it.effect("lets ids that always fail hold up no other", () => {
    const { lines, layer } = warnings()
    return Effect.gen(function* () {
      const reaper = yield* Reaper.make({
        concurrency: 1,
        delete: ({ id }) => (id.startsWith("bad") ? Effect.fail("refused") : Effect.void)
      })
      for (const n of [0, 1, 2, 3, 4, 5]) yield* addAll(reaper, [`bad-${n}`, `first-${n}`])
      yield* pass(60_000, 500)
      yield* addAll(reaper, ids(100))
      yield* Effect.forEach(ids(1000), () => Effect.yieldNow)
      assert.deepInclude(yield* reaper.stats, { backlog: 6, deleted: 106 })
      assert.strictEqual(lines.length, 6)
    }).pipe(Effect.provide(layer))
  })

  it.effect("lets a run of failing ids hold up a later one for one back-off at most", () =>
    Effect.gen(function* () {
      const reaper = yield* Reaper.make({ delete: ({ id }) => (id === "good" ? Effect.void : Effect.fail("denied")) })
      yield* addAll(reaper, ids(100))
      yield* pass(30_000, 500)
      yield* reaper.add({ id: "good" })
      yield* pass(11_000, 500)
      assert.strictEqual((yield* reaper.stats).deleted, 1)
    }).pipe(Effect.provide(warnings().layer))
  )

  it.effect("backs off as a whole while the service is down, warns once, and drains when it is back", () => {
    const { lines, layer } = warnings()
    return Effect.gen(function* () {
      let down = true
      let attempts = 0
      const reaper = yield* Reaper.make({
        delete: () => {
          attempts++
          return Effect.delay(down ? Effect.fail("down") : Effect.void, 10)
        }
      })
      yield* addAll(reaper, ids(200))
      yield* pass(90)
      assert.isAtMost(attempts, 15)
      yield* pass(60_000, 100)
      assert.isAtMost(attempts, 30)
      assert.strictEqual(lines.length, 1)
      down = false
      yield* pass(21_000, 100)
      assert.deepInclude(yield* reaper.stats, { backlog: 0, deleted: 200 })
    }).pipe(Effect.provide(layer))
  })

  it.effect.each([
    ["hangs", Effect.never],
    ["dies", Effect.die(new Error("bug"))],
    ["interrupts itself", Effect.interrupt],
    ["throws", undefined]
  ] as const)("tries a delete again after it %s", ([, fault]) =>
    Effect.gen(function* () {
      const seen: Array<unknown> = []
      const reaper = yield* Reaper.make({
        concurrency: 1,
        timeout: "1 second",
        delete: ({ data }) => {
          if (seen.push(data) > 1) return Effect.void
          if (fault) return fault
          throw new Error("bug")
        }
      })
      yield* reaper.add({ id: "a", data: { folder: "/a" } })
      yield* pass(1200, 100)
      assert.deepStrictEqual(seen, [{ folder: "/a" }, { folder: "/a" }])
      assert.deepStrictEqual(yield* reaper.stats, { backlog: 0, deleted: 1, failures: 1 })
    })
  )

  it.effect("stops at once when interrupted, with every id deleted or left for the next reaper", () =>
    Effect.gen(function* () {
      const deleted = new Set<string>()
      const options = {
        namespace: "files",
        delete: ({ id }: Reaper.Orphan) => Effect.map(Effect.sleep(50), () => deleted.add(id))
      }
      const scope = yield* Scope.make()
      yield* addAll(yield* Scope.provide(Reaper.make(options), scope), ids(400))
      yield* pass(100)
      yield* Scope.close(scope, Exit.void)
      const before = deleted.size
      assert.isAbove(before, 0)
      assert.isAtMost(before, 16)
      yield* pass(1000, 50)
      assert.strictEqual(deleted.size, before)
      yield* Reaper.make(options)
      yield* pass(25_000, 50)
      assert.strictEqual(deleted.size, 400)
    }).pipe(Effect.provide(SessionStore.layerMemory()))
  )

  it.effect("keeps its claim through a long delete, so that no other reaper runs it too", () =>
    Effect.gen(function* () {
      let started = 0
      const options = {
        namespace: "files",
        timeout: "5 minutes" as const,
        delete: () => Effect.sleep(60_000 * ++started)
      }
      const reaper = yield* Reaper.make(options)
      yield* Reaper.make(options)
      yield* reaper.add({ id: "a" })
      yield* pass(62_000, 500)
      assert.strictEqual(started, 1)
      assert.strictEqual((yield* reaper.stats).deleted, 1)
    }).pipe(Effect.provide(SessionStore.layerMemory()))
  )

  it.effect("drains what its own first sweep has claimed and not yet heard of", () =>
    Effect.gen(function* () {
      const store = yield* SessionStore.makeMemory()
      yield* Effect.scoped(
        Effect.flatMap(Reaper.make({ namespace: "n", delete: () => Effect.never }), (left) => left.add({ id: "a" }))
      ).pipe(Effect.provideService(SessionStore, store))
      yield* TestClock.adjust("15 seconds")
      const claim: typeof store.claim = (input) =>
        Effect.tap(store.claim(input), (records) => Effect.sleep(100 * records.length))
      const reaper = yield* Reaper.make({ namespace: "n", delete: () => Effect.void }).pipe(
        Effect.provideService(SessionStore, { ...store, claim })
      )
      const drained = yield* Effect.forkChild(Effect.andThen(reaper.drain, reaper.stats))
      yield* pass(200)
      assert.strictEqual((yield* Fiber.join(drained)).deleted, 1)
    })
  )

  it.effect("goes on sweeping in a drain that began with a full backlog", () =>
    Effect.gen(function* () {
      const options = { namespace: "n", maxBacklog: 1, sweepInterval: "1 hour" as const }
      const reaper = yield* Reaper.make({ ...options, delete: () => Effect.sleep(100) })
      yield* Effect.scoped(
        Effect.flatMap(Reaper.make({ ...options, delete: () => Effect.never }), (left) => left.add({ id: "left" }))
      )
      yield* TestClock.adjust("15 seconds")
      yield* reaper.add({ id: "a" })
      const drained = yield* Effect.forkChild(Effect.andThen(reaper.drain, reaper.stats))
      yield* pass(300)
      assert.strictEqual((yield* Fiber.join(drained)).deleted, 2)
    }).pipe(Effect.provide(SessionStore.layerMemory()))
  )

  it.effect("ends a drain when it stops, however much is left", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make()
      const reaper = yield* Scope.provide(Reaper.make({ namespace: "n", delete: () => Effect.never }), scope)
      yield* addAll(reaper, ids(200))
      const drained = yield* Effect.forkChild(reaper.drain)
      yield* pass(10)
      yield* Scope.close(scope, Exit.void)
      yield* pass(10)
      assert.isDefined(drained.pollUnsafe())
    }).pipe(Effect.provide(SessionStore.layerMemory()))
  )

  it.effect("refuses an orphan that nobody would delete, once it has stopped", () =>
    Effect.gen(function* () {
      const reaper = yield* Effect.scoped(Reaper.make({ delete: () => Effect.void }))
      assert.strictEqual((yield* Effect.flip(reaper.add({ id: "a" }))).reason, "unavailable")
    })
  )

  it.effect("does not delete again when only the removal of the record failed", () =>
    Effect.gen(function* () {
      const store = yield* SessionStore.makeMemory()
      let removals = 0
      let deletes = 0
      const remove: typeof store.remove = (input) =>
        ++removals < 3 ? Effect.fail(new StoreError({ reason: "unavailable", message: "down" })) : store.remove(input)
      const reaper = yield* Reaper.make({ namespace: "n", delete: () => Effect.sync(() => deletes++) }).pipe(
        Effect.provideService(SessionStore, { ...store, remove })
      )
      yield* reaper.add({ id: "a" })
      yield* pass(500)
      assert.deepStrictEqual([deletes, removals, (yield* reaper.stats).backlog], [1, 3, 0])
    })
  )

  it.effect("refuses what is over a limit, and bad options by name", () =>
    Effect.gen(function* () {
      const reaper = yield* Reaper.make({ maxBacklog: 2, delete: () => Effect.never })
      for (const orphan of [{ id: "" }, { id: "x".repeat(257) }, { id: "a", data: "x".repeat(65_536) }]) {
        assert.strictEqual((yield* Effect.flip(reaper.add(orphan))).reason, "limit")
      }
      yield* addAll(reaper, ["a", "a", "b"])
      assert.match((yield* Effect.flip(reaper.add({ id: "c" }))).message, /maxBacklog/)
      const make = (options: object) => Effect.flip(Reaper.make({ delete: () => Effect.void, ...options }))
      assert.strictEqual((yield* make({ concurrency: Infinity })).option, "concurrency")
      assert.strictEqual((yield* Effect.provide(make({}), SessionStore.layerMemory())).option, "namespace")
    })
  )
})
