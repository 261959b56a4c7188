import { AsyncLocalStorage } from "node:async_hooks"
import { assert, describe, it } from "@effect/vitest"
import { Cause, Context, Effect, Exit, Fiber, Logger, Option, Scope } from "effect"
import { TestClock } from "effect/testing"
import { LeaseMap } from "mcp-sessions"

type Options = Omit<LeaseMap.Options<string, string, string, never>, "open"> & {
  readonly opening?: (name: string) => Effect.Effect<unknown, string, Scope.Scope>
  readonly closing?: (name: string) => Effect.Effect<unknown>
}

const settle = TestClock.adjust(0).pipe(Effect.repeat({ times: 10 }))
const advance = (millis: number) => Effect.andThen(Effect.andThen(settle, TestClock.adjust(millis)), settle)
const start = <A, E>(effect: Effect.Effect<A, E>) => Effect.tap(Effect.forkChild(effect), settle)

/** A map whose resources are named after their key and how often it has been opened: a1, a2, b1. */
const setup = Effect.fnUntraced(function* ({ opening, closing, ...options }: Options = {}) {
  const opened: Array<string> = []
  const closed: Array<string> = []
  const scope = yield* Scope.fork(yield* Effect.scope)
  const open = Effect.fnUntraced(function* ({ key }: { readonly key: string }) {
    const name = key + (opened.filter((name) => name.startsWith(key)).length + 1)
    opened.push(name)
    yield* Effect.addFinalizer(() => Effect.map(closing?.(name) ?? Effect.void, () => closed.push(name)))
    yield* opening?.(name) ?? Effect.void
    return name
  })
  const map = yield* Scope.provide(LeaseMap.make({ drainTimeout: 0, ...options, open }), scope)
  const touch = (key: string) => map.use(key, ({ value }) => Effect.succeed(value))
  const hold = Effect.fnUntraced(function* (key: string) {
    const borrow = yield* Scope.make()
    const lease = yield* Scope.provide(map.get(key), borrow)
    return { ...lease, release: Effect.andThen(Scope.close(borrow, Exit.void), settle) }
  })
  return { map, opened, closed, touch, hold, shutdown: Scope.close(scope, Exit.void) }
})

const slowly =
  (millis: number, only?: string) =>
  (name: string): Effect.Effect<void> =>
    only === undefined || name === only ? Effect.sleep(millis) : Effect.void

describe("opening", () => {
  it.effect("shares one open among concurrent callers", () =>
    Effect.gen(function* () {
      const { map, opened, touch } = yield* setup({ opening: slowly(100) })
      const callers = yield* start(Effect.forEach(["a", "a", "a"], touch, { concurrency: "unbounded" }))
      assert.deepStrictEqual(yield* map.stats, { open: 0, busy: 0, idle: 0, waiting: 3 })
      yield* advance(100)
      assert.deepStrictEqual(yield* Fiber.join(callers), ["a1", "a1", "a1"])
      assert.deepStrictEqual(opened, ["a1"])
      assert.deepStrictEqual(yield* map.stats, { open: 1, busy: 0, idle: 1, waiting: 0 })
    })
  )

  it.effect("compares keys by value", () =>
    Effect.gen(function* () {
      const map = yield* LeaseMap.make({ open: (_: { readonly key: { user: string } }) => Effect.void })
      const first = yield* map.get({ user: "alice" }).pipe(Effect.scoped)
      assert.deepStrictEqual(yield* map.get({ user: "alice" }).pipe(Effect.scoped), first)
    })
  )

  for (const [how, failure] of [
    ["fails", Effect.fail("refused")],
    ["dies", Effect.die("refused")]
  ] as const) {
    it.effect(`forgets an open that ${how}, and releases what it had acquired`, () =>
      Effect.gen(function* () {
        const { closed, touch } = yield* setup({ opening: (name) => (name === "a1" ? failure : Effect.void) })
        assert.strictEqual(Cause.squash(yield* Effect.flip(Effect.sandbox(touch("a")))), "refused")
        assert.strictEqual(yield* touch("a"), "a2")
        yield* settle
        assert.deepStrictEqual(closed, ["a1"])
      })
    )
  }

  it.effect("goes on opening for the others when the first caller is interrupted", () =>
    Effect.gen(function* () {
      const { touch } = yield* setup({ opening: slowly(100) })
      const first = yield* start(touch("a"))
      const second = yield* start(touch("a"))
      yield* Fiber.interrupt(first)
      yield* advance(100)
      assert.strictEqual(yield* Fiber.join(second), "a1")
    })
  )

  it.effect("abandons an open that nobody waits for", () =>
    Effect.gen(function* () {
      const { closed, touch } = yield* setup({ opening: () => Effect.never })
      yield* Fiber.interrupt(yield* start(touch("a")))
      yield* settle
      assert.deepStrictEqual(closed, ["a1"])
    })
  )

  it.effect("starts no second open while an abandoned one cannot be interrupted", () =>
    Effect.gen(function* () {
      const { opened, touch } = yield* setup({ opening: (name) => Effect.uninterruptible(slowly(100, "a1")(name)) })
      yield* Fiber.interrupt(yield* start(touch("a")))
      yield* Fiber.interrupt(yield* start(touch("a")))
      const patient = yield* start(touch("a"))
      const meanwhile = [...opened]
      yield* advance(100)
      assert.deepStrictEqual(meanwhile, ["a1"])
      assert.strictEqual(yield* Fiber.join(patient), "a2")
    })
  )
})

describe("capacity", () => {
  it.effect("closes the least recently used idle resource to make room", () =>
    Effect.gen(function* () {
      const { closed, touch } = yield* setup({ capacity: 3 })
      yield* Effect.forEach(["a", "b", "c", "a", "d"], touch)
      assert.deepStrictEqual(closed, ["b1"])
    })
  )

  it.effect("counts a resource until its close has finished", () =>
    Effect.gen(function* () {
      const { opened, touch } = yield* setup({ capacity: 1, closing: slowly(100, "a1") })
      yield* touch("a")
      yield* start(touch("b"))
      yield* advance(99)
      assert.deepStrictEqual(opened, ["a1"])
      yield* advance(1)
      assert.deepStrictEqual(opened, ["a1", "b1"])
    })
  )

  it.effect("makes room with an idle resource when another's close is stuck", () =>
    Effect.gen(function* () {
      const { map, closed, touch } = yield* setup({ capacity: 2, closing: slowly(3_600_000, "a1") })
      yield* Effect.forEach(["a", "b"], touch)
      yield* start(map.close("a"))
      const newcomer = yield* start(Effect.exit(touch("c")))
      yield* advance(30_000)
      const meanwhile = [...closed]
      yield* advance(3_600_000)
      assert.deepStrictEqual(yield* Fiber.join(newcomer), Exit.succeed("c1"))
      assert.deepStrictEqual(meanwhile, ["b1"])
    }).pipe(Effect.provide(Logger.layer([])))
  )

  it.effect("serves waiting callers in order", () =>
    Effect.gen(function* () {
      const { opened, touch, hold } = yield* setup({ capacity: 1 })
      const lease = yield* hold("a")
      const callers = yield* Effect.forEach(["d", "b", "c"], (key) => start(touch(key)))
      yield* lease.release
      yield* Fiber.joinAll(callers)
      assert.deepStrictEqual(opened, ["a1", "d1", "b1", "c1"])
    })
  )

  it.effect("refuses a caller who finds no room within acquireTimeout, and names the map", () =>
    Effect.gen(function* () {
      const { map, touch, hold } = yield* setup({ name: "browsers", capacity: 1, acquireTimeout: 1000 })
      yield* hold("a")
      const caller = yield* start(Effect.flip(touch("b")))
      yield* advance(999)
      assert.isUndefined(caller.pollUnsafe())
      yield* advance(1)
      const error = yield* Fiber.join(caller)
      assert.deepInclude(error, { _tag: "PoolExhausted", reason: "capacity" })
      assert.match(String(error), /browsers.*1000 ms/)
      assert.deepStrictEqual(yield* map.stats, { open: 1, busy: 1, idle: 0, waiting: 0 })
    })
  )

  it.effect("does not count a slow open against acquireTimeout", () =>
    Effect.gen(function* () {
      const { touch } = yield* setup({ capacity: 1, acquireTimeout: 10, opening: slowly(100, "b1") })
      yield* touch("a")
      const caller = yield* start(touch("b"))
      yield* advance(100)
      assert.strictEqual(yield* Fiber.join(caller), "b1")
    })
  )

  it.effect("with an acquireTimeout of 0, evicts the idle but does not wait for the busy", () =>
    Effect.gen(function* () {
      const { touch, hold } = yield* setup({ capacity: 1, acquireTimeout: 0 })
      yield* touch("a")
      yield* hold("b")
      assert.deepInclude(yield* Effect.flip(touch("c")), { _tag: "PoolExhausted", reason: "capacity" })
    })
  )

  it.effect("refuses callers beyond maxWaiters at once, but still lends what is open", () =>
    Effect.gen(function* () {
      const { touch, hold } = yield* setup({ capacity: 1, maxWaiters: 1 })
      yield* hold("a")
      yield* start(touch("b"))
      assert.deepInclude(yield* Effect.flip(touch("c")), { _tag: "PoolExhausted", reason: "waiters" })
      assert.strictEqual(yield* touch("a"), "a1")
    })
  )
})

describe("time", () => {
  it.effect("closes an idle resource with no further call, counting from its last use", () =>
    Effect.gen(function* () {
      const { closed, touch } = yield* setup({ idleTimeToLive: 100 })
      yield* touch("a")
      yield* advance(60)
      yield* touch("a")
      yield* advance(99)
      assert.deepStrictEqual(closed, [])
      yield* advance(1)
      assert.deepStrictEqual(closed, ["a1"])
    })
  )

  it.effect("keeps a borrowed resource past its time to live and its lifetime", () =>
    Effect.gen(function* () {
      const { closed, touch, hold } = yield* setup({ idleTimeToLive: 100, maxLifetime: 200 })
      yield* touch("a")
      const lease = yield* hold("a")
      yield* advance(1000)
      assert.strictEqual(yield* touch("a"), "a2")
      assert.deepStrictEqual(closed, [])
      yield* lease.release
      assert.deepStrictEqual(closed, ["a1"])
    })
  )

  it.effect("with no time to live, gives each of two borrows in a row its own resource", () =>
    Effect.gen(function* () {
      const { closed, touch } = yield* setup({ idleTimeToLive: 0 })
      assert.deepStrictEqual(yield* Effect.forEach(["a", "a"], touch), ["a1", "a2"])
      yield* settle
      assert.deepStrictEqual(closed, ["a1", "a2"])
    })
  )

  it.effect("spreads the ends of resources that opened together over the last tenth of maxLifetime", () =>
    Effect.gen(function* () {
      const { closed, touch } = yield* setup({ maxLifetime: 1000 })
      for (let index = 0; index < 100; index++) yield* touch(`${index}:`)
      yield* advance(899)
      assert.lengthOf(closed, 0)
      yield* advance(51)
      assert.closeTo(closed.length, 50, 49)
      yield* advance(50)
      assert.lengthOf(closed, 100)
    })
  )
})

describe("invalidation", () => {
  it.effect("lets old borrowers drain, and ignores a late report about their generation", () =>
    Effect.gen(function* () {
      const { map, closed, touch, hold } = yield* setup()
      const old = yield* hold("a")
      yield* map.invalidate("a", old.generation)
      assert.strictEqual(yield* touch("a"), "a2")
      yield* map.invalidate("a", old.generation)
      yield* settle
      assert.deepStrictEqual(closed, [])
      yield* old.release
      assert.deepStrictEqual(closed, ["a1"])
      assert.strictEqual(yield* touch("a"), "a2")
    })
  )

  it.effect("close waits for borrowers up to drainTimeout, and for the close itself", () =>
    Effect.gen(function* () {
      const { map, closed, hold } = yield* setup({ drainTimeout: 100, closing: slowly(50) })
      const lease = yield* hold("a")
      const closing = yield* start(map.close("a"))
      yield* advance(149)
      assert.isUndefined(closing.pollUnsafe())
      yield* advance(1)
      yield* Fiber.join(closing)
      yield* lease.release
      assert.deepStrictEqual(closed, ["a1"])
    })
  )

  it.effect("a close goes through though its caller is interrupted", () =>
    Effect.gen(function* () {
      const { map, closed, hold } = yield* setup({ drainTimeout: 100 })
      yield* hold("a")
      yield* Fiber.interrupt(yield* start(map.close("a")))
      yield* advance(100)
      assert.deepStrictEqual(closed, ["a1"])
    })
  )

  it.effect("logs a finalizer that dies, and frees its place", () => {
    const logs: Array<unknown> = []
    return Effect.gen(function* () {
      const { touch } = yield* setup({
        capacity: 1,
        closing: (name) => (name === "a1" ? Effect.die("x") : Effect.void)
      })
      assert.deepStrictEqual(yield* Effect.forEach(["a", "b"], touch), ["a1", "b1"])
      assert.deepStrictEqual(logs, [["LeaseMap: a finalizer failed."]])
    }).pipe(Effect.provide(Logger.layer([Logger.make(({ message }) => logs.push(message))])))
  })
})

describe("isolation", () => {
  class Who extends Context.Service<Who, string>()("test/Who") {}
  class Secret extends Context.Service<Secret, string>()("test/Secret") {}
  const storage = new AsyncLocalStorage<string>()
  const observe = Effect.map(
    Effect.all([Effect.serviceOption(Who), Effect.serviceOption(Secret), Effect.option(Effect.currentParentSpan)]),
    (found) => [...found.map(Option.getOrUndefined<unknown>), storage.getStore()]
  )
  const asCaller = <A, E>(name: string, effect: Effect.Effect<A, E>) => {
    const call = effect.pipe(
      Effect.provideService(Who, name),
      Effect.provideService(Secret, name),
      Effect.withSpan(name)
    )
    return Effect.promise(() => storage.run(name, () => Effect.runPromise(call)))
  }

  it.live("opens and closes see the map's services, and no caller's services, span or AsyncLocalStorage", () =>
    Effect.gen(function* () {
      const seen: Array<unknown> = []
      const look = Effect.repeat(
        Effect.andThen(
          Effect.map(observe, (view) => seen.push(view)),
          Effect.sleep(1)
        ),
        { times: 1 }
      )
      const { map, closed, touch, shutdown } = yield* setup({
        capacity: 1,
        idleTimeToLive: 20,
        opening: () => look,
        closing: () => look
      }).pipe(Effect.provideService(Who, "map"), Effect.withSpan("construction"))
      yield* asCaller("opens", touch("a"))
      yield* asCaller("evicts", touch("b"))
      yield* asCaller("closes", map.close("b"))
      yield* asCaller(
        "invalidates",
        map.use("c", ({ generation }) => map.invalidate("c", generation))
      )
      yield* asCaller("leaves it idle", touch("d"))
      yield* Effect.repeat(Effect.sleep(5), { until: () => closed.includes("d1") })
      yield* asCaller("shuts down", Effect.andThen(touch("e"), shutdown))
      assert.deepStrictEqual(seen, Array(20).fill(["map", undefined, undefined, undefined]))
    })
  )

  it.live("callers who share an open each keep their own context", () =>
    Effect.gen(function* () {
      const { map } = yield* setup({ opening: slowly(5) })
      const look = map.use("a", () => observe)
      const views = yield* Effect.forEach(["alice", "bob"], (name) => asCaller(name, look), { concurrency: 2 })
      assert.deepStrictEqual(
        views.map(([who, , , stored]) => `${who} ${stored}`),
        ["alice alice", "bob bob"]
      )
    })
  )
})

describe("shutdown", () => {
  it.effect("closes the idle at once, the drained when they are, and the rest together after drainTimeout", () =>
    Effect.gen(function* () {
      const { closed, touch, hold, shutdown } = yield* setup({ drainTimeout: 100, closing: slowly(10) })
      yield* touch("a")
      const [prompt] = yield* Effect.forEach(["b", "c", "d"], hold)
      const stopping = yield* start(shutdown)
      yield* advance(10)
      assert.deepStrictEqual(closed, ["a1"])
      yield* prompt!.release
      yield* advance(99)
      assert.deepStrictEqual(closed, ["a1", "b1"])
      yield* advance(1)
      assert.sameMembers(closed, ["a1", "b1", "c1", "d1"])
      yield* Fiber.join(stopping)
    })
  )

  it.effect("refuses those who wait for room, those whose open hangs, and those who come later", () =>
    Effect.gen(function* () {
      const { touch, shutdown } = yield* setup({ capacity: 1, opening: () => Effect.never })
      const waiting = yield* Effect.forEach(["a", "b"], (key) => start(Effect.flip(touch(key))))
      yield* shutdown
      for (const error of [...(yield* Fiber.joinAll(waiting)), yield* Effect.flip(touch("c"))]) {
        assert.deepInclude(error, { _tag: "PoolClosed", reason: "shutdown" })
      }
    })
  )

  it.effect("begins at once, though an expired resource is still closing", () =>
    Effect.gen(function* () {
      const { touch, shutdown } = yield* setup({ idleTimeToLive: 10, closing: slowly(100, "a1") })
      yield* touch("a")
      yield* advance(10)
      yield* start(shutdown)
      const late = yield* Effect.exit(touch("b"))
      yield* advance(100)
      assert.deepInclude(yield* Effect.flip(late), { _tag: "PoolClosed", reason: "shutdown" })
    })
  )

  it.effect("drains in a scope that runs its finalizers in parallel", () =>
    Effect.gen(function* () {
      const scope = yield* Scope.make("parallel")
      let closed = false
      const open = () => Effect.addFinalizer(() => Effect.sync(() => (closed = true)))
      const map = yield* Scope.provide(LeaseMap.make({ open, drainTimeout: 100 }), scope)
      yield* map.get("a")
      const stopping = yield* start(Scope.close(scope, Exit.void))
      assert.isFalse(closed)
      yield* advance(100)
      assert.isTrue(closed)
      yield* Fiber.join(stopping)
    })
  )
})

describe("options", () => {
  const open = () => Effect.void
  for (const [options, option, reason] of [
    [{}, "open", "missing"],
    [{ open, capasity: 1 }, "capasity", "unknown"],
    [{ open, capacity: 0 }, "capacity", "invalid"],
    [{ open, capacity: 1.5 }, "capacity", "invalid"],
    [{ open, maxWaiters: "10" }, "maxWaiters", "invalid"],
    [{ open, idleTimeToLive: "soon" }, "idleTimeToLive", "invalid"],
    [{ open, acquireTimeout: -1 }, "acquireTimeout", "invalid"],
    [{ open, drainTimeout: Number.NaN }, "drainTimeout", "invalid"],
    [{ open, maxLifetime: 0 }, "maxLifetime", "invalid"]
  ] as const) {
    it.effect(`refuses ${JSON.stringify(options)}, naming ${option}`, () =>
      Effect.gen(function* () {
        const error = yield* Effect.flip(LeaseMap.make<string, void, never, never>(options as any))
        assert.deepInclude(error, { _tag: "InvalidConfig", option, reason })
        assert.include(error.message, option)
      })
    )
  }

  it.effect("takes Infinity for every limit", () =>
    Effect.gen(function* () {
      const limits = ["capacity", "maxWaiters", "acquireTimeout", "idleTimeToLive", "maxLifetime", "drainTimeout"]
      const { closed, touch } = yield* setup(Object.fromEntries(limits.map((name) => [name, Infinity])))
      yield* touch("a")
      yield* advance(10 ** 12)
      assert.deepStrictEqual(closed, [])
    })
  )
})
