/**
 * Drives a LeaseMap through random schedules, and checks its rules from outside: by what opens, finalizers and
 * borrowers see. The test owns the scheduler, so a seed fixes the order of every task, and a failure can be replayed.
 *
 *     LEASE_SEED=7 LEASE_RUNS=50000 npx vitest run test/core/LeaseMap.property.test.ts --testTimeout 0
 */
import { assert, it } from "@effect/vitest"
import { Cause, Context, Effect, Exit, Fiber, Latch, Logger, Option, Random, Scheduler, Scope } from "effect"
import { TestClock } from "effect/testing"
import fc from "fast-check"
import { LeaseMap } from "mcp-sessions"

/** Durations in a scenario are whole ticks. */
const TICK = 2000
const SLOWEST_OPEN = 3
const SLOWEST_CLOSE = 7

const key = fc.constantFrom("a", "b", "c", "d")
const index = fc.nat(7)
const action = fc.oneof(
  { weight: 3, arbitrary: fc.record({ do: fc.constant("get"), key }) },
  { weight: 5, arbitrary: fc.record({ do: fc.constant("use"), key, ticks: fc.nat(2), times: fc.constantFrom(1, 2) }) },
  { weight: 3, arbitrary: fc.record({ do: fc.constant("release"), index }) },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("interrupt"), index }) },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("invalidate"), index }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("close"), key }) },
  { weight: 5, arbitrary: fc.record({ do: fc.constant("tick") }) }
)
const behaviour = fc.record({
  openTicks: fc.constantFrom(0, 0, 1, SLOWEST_OPEN),
  outcome: fc.constantFrom("succeeds", "succeeds", "succeeds", "succeeds", "fails", "dies"),
  interruptible: fc.boolean(),
  closeTicks: fc.constantFrom(0, 0, 0, 0, 1, 2, SLOWEST_CLOSE),
  closeDies: fc.boolean()
})
const scenario = fc.record({
  capacity: fc.integer({ min: 1, max: 3 }),
  acquireTimeout: fc.constantFrom(0, 1, 4, 100),
  idleTimeToLive: fc.constantFrom(0, 1, 3, 100),
  maxLifetime: fc.constantFrom(undefined, 2, 5),
  drainTimeout: fc.nat(2),
  maxOps: fc.constantFrom(3, 4, 5, 7, 11, 2048),
  behaviours: fc.array(behaviour, { minLength: 1, maxLength: 6 }),
  /** Which of the runnable tasks goes next. */
  order: fc.array(index, { minLength: 1, maxLength: 12 }),
  /** After each action, that many tasks run. Shutdown comes after the last, with whatever is then under way. */
  steps: fc.array(fc.tuple(action, fc.constantFrom(0, 1, 2, 5, 12, Infinity, Infinity)), { maxLength: 50, size: "max" })
})

type Scenario = typeof scenario extends fc.Arbitrary<infer A> ? A : never

/** When something happened. A round ends whenever no task is left to run; within one, order is the scheduler's. */
interface Moment {
  readonly tick: number
  readonly round: number
}

interface Resource {
  readonly key: string
  readonly generation: number
  state: "opening" | "open" | "aborted" | "closing" | "closed"
  users: number
  readonly started: Moment
  settled?: Moment
  /** When its last borrower left. */
  rested?: Moment
  closing?: Moment
  invalidated?: boolean
}

interface Borrower {
  readonly key: string
  readonly started: Moment
  answered?: Moment
}

class Caller extends Context.Service<Caller, true>()("test/Caller") {}

/** What has been seen so far, and the rules that it must obey. */
class Model {
  readonly violations: Array<string> = []
  readonly resources: Array<Resource> = []
  readonly borrowers: Array<Borrower> = []
  /** Calls of `close`; one without a key is the shutdown. */
  readonly drains: Array<Moment & { readonly key?: string }> = []
  now: Moment = { tick: 0, round: 0 }
  readonly settings: Scenario

  constructor(settings: Scenario) {
    this.settings = settings
  }

  /** Records rather than throws, since the map rightly contains what its callbacks throw. */
  check(holds: boolean, rule: string): void {
    if (!holds) this.violations.push(`tick ${this.now.tick}: ${rule}`)
  }

  having(...states: ReadonlyArray<Resource["state"]>): Array<Resource> {
    return this.resources.filter(({ state }) => states.includes(state))
  }

  get existing(): Array<Resource> {
    return this.having("opening", "open", "aborted", "closing")
  }

  get shutDown(): boolean {
    return this.drains.some(({ key }) => key === undefined)
  }

  /** Whether a close or shutdown that may concern the resource was asked for at least `ticks` ago. */
  drained(resource: Resource, ticks: number): boolean {
    return this.drains.some(({ key = resource.key, tick }) => key === resource.key && tick + ticks <= this.now.tick)
  }

  /** Whether something other than idleness may have retired it. */
  mayBeRetired(resource: Resource): boolean {
    const { maxLifetime = Infinity } = this.settings
    const aged = this.now.tick >= resource.settled!.tick + Math.floor(0.9 * maxLifetime)
    return aged || resource.invalidated === true || this.drained(resource, 0)
  }

  opening(key: string, generation: number): Resource {
    this.check(!this.having("opening").some((other) => other.key === key), "1: one open per key at a time")
    this.check(this.existing.length < this.settings.capacity, "2: no more than capacity exist")
    const resource: Resource = { key, generation, state: "opening", users: 0, started: this.now }
    this.resources.push(resource)
    return resource
  }

  closing(resource: Resource): void {
    this.check(resource.state === "open" || resource.state === "aborted", "6: closed once, and after its open ended")
    this.check(resource.users === 0 || this.drained(resource, this.settings.drainTimeout), "3: not closed in use")
    resource.state = "closing"
    resource.closing = this.now
  }

  lent(resource: Resource, borrower: Borrower, stale: ReadonlyArray<Resource>): void {
    const { drainTimeout, maxLifetime = Infinity } = this.settings
    this.check(resource.key === borrower.key, "a borrower gets its own key's resource")
    this.check(resource.state === "open" || this.drained(resource, drainTimeout), "3: only what is open is lent")
    this.check(!stale.includes(resource), "4: an invalidated generation is not lent again")
    this.check(borrower.started.tick <= resource.settled!.tick + maxLifetime, "nothing is lent after maxLifetime")
    borrower.answered = this.now
    resource.users++
  }

  refused(borrower: Borrower, error: any): void {
    const { acquireTimeout } = this.settings
    if (error._tag === "PoolExhausted") {
      this.check(this.now.tick >= borrower.started.tick + acquireTimeout, "2: a caller waits for acquireTimeout")
    } else if (error._tag === "PoolClosed") {
      const asked = this.drains.some(({ key = borrower.key }) => key === borrower.key)
      this.check(error.reason === "shutdown" ? this.shutDown : asked, "1: only a close or shutdown refuses as closed")
    } else {
      const fresh = error.key === borrower.key && error.settled?.round >= borrower.started.round
      this.check(fresh, `1: a failure is that of an open which the caller waited for, not ${error}`)
    }
  }

  /** The rules that hold whenever no task is left to run. */
  atRest(stats: LeaseMap.Stats): void {
    const { idleTimeToLive, maxLifetime = Infinity } = this.settings
    const open = this.having("open")
    const idle = open.filter(({ users }) => users === 0)
    const waiting = this.borrowers.filter(({ answered }) => !answered)
    const seen = { open: open.length, busy: open.length - idle.length, idle: idle.length, waiting: waiting.length }
    this.check(JSON.stringify(stats) === JSON.stringify(seen), `stats ${JSON.stringify([stats, seen])}`)
    this.check(this.having("aborted").length === 0, "6: what a failed open acquired is released")
    for (const resource of idle) {
      const since = (resource.rested ?? resource.settled!).tick
      // A borrower who is interrupted on its way in renews the resource unseen.
      const touched = this.borrowers.filter(({ key }) => key === resource.key).map(({ started }) => started.tick)
      this.check(this.now.tick < Math.max(since, ...touched) + idleTimeToLive, "3: the idle close after their time")
      this.check(this.now.tick < resource.settled!.tick + maxLifetime, "the idle close after maxLifetime")
      this.check(!resource.invalidated && !this.shutDown, "4: a retired resource closes once it has drained")
    }
    this.checkQueue(waiting, idle)
    this.checkEvictions(idle)
    this.now = { ...this.now, round: this.now.round + 1 }
  }

  private checkQueue(waiting: ReadonlyArray<Borrower>, idle: ReadonlyArray<Resource>): void {
    const { capacity, acquireTimeout } = this.settings
    const opening = this.having("opening")
    const queued = waiting.filter(({ key }) => !opening.some((resource) => resource.key === key))
    // A resource that waits for its key's previous open holds a place unseen.
    const mayHoldPlaces = waiting.filter((borrower) => !queued.includes(borrower)).length
    for (const { started } of queued) {
      const leaving = this.having("closing").filter(({ closing }) => this.now.tick - closing!.tick < SLOWEST_CLOSE - 1)
      this.check(this.existing.length + mayHoldPlaces >= capacity, "2: nobody waits while there is room")
      this.check(idle.length === 0 || leaving.length + opening.length > 0, "2: the idle make way for those who wait")
      this.check(acquireTimeout === 0 || this.now.tick < started.tick + acquireTimeout, "2: waiting has a limit")
      this.check(!this.shutDown, "6: shutdown ends the queue")
    }
    // Generations are given out in order of arrival.
    for (const first of this.resources.filter(({ started }) => started.round === this.now.round)) {
      const overtaken = this.resources.some(
        (other) => other.generation > first.generation && other.started.round < this.now.round
      )
      const behindOwnKey = this.resources.some(
        (other) => other !== first && other.key === first.key && other.settled?.round === this.now.round
      )
      this.check(!overtaken || behindOwnKey, "2: callers are admitted in order")
    }
  }

  /** A resource that was idle before this round, and began to close in it for no other reason, was evicted. */
  private checkEvictions(idle: ReadonlyArray<Resource>): void {
    const { round, tick } = this.now
    const lastUse = ({ key, rested }: Resource): number =>
      Math.max(rested?.round ?? round, ...this.borrowers.filter((b) => b.key === key).map((b) => b.started.round))
    for (const resource of this.resources) {
      if (resource.closing?.round !== round || !resource.rested || this.mayBeRetired(resource)) continue
      if (tick >= resource.rested.tick + this.settings.idleTimeToLive) continue
      const wanted = this.borrowers.some(
        ({ key, answered = this.now }) => key !== resource.key && answered.round === round
      )
      this.check(wanted, "3, 4: nothing closes without a reason")
      const older = idle.some((other) => lastUse(other) < resource.rested!.round)
      this.check(!older, "2: the least recently used is evicted")
    }
  }
}

/** A scheduler that runs nothing until it is told to. */
const manualScheduler = (order: ReadonlyArray<number>) => {
  const tasks: Array<() => void> = []
  let turn = 0
  const scheduler = new Scheduler.MixedScheduler("async", (task) => {
    tasks.push(task)
    return () => tasks.splice(tasks.indexOf(task), 1)
  })
  /** Whether no task is left afterwards. */
  const run = (limit: number): boolean => {
    for (let count = 0; count < limit && tasks.length > 0; count++) {
      assert.isBelow(count, 100_000, "the tasks come to an end")
      tasks.splice(order[turn++ % order.length]! % tasks.length, 1)[0]!()
    }
    return tasks.length === 0
  }
  return { scheduler, run }
}

const play = Effect.fnUntraced(function* (settings: Scenario) {
  const model = new Model(settings)
  const { scheduler, run } = manualScheduler(settings.order)
  const fork = Effect.runForkWith(
    (yield* Effect.context()).pipe(
      Context.add(Scheduler.Scheduler, scheduler),
      Context.add(Scheduler.MaxOpsBeforeYield, settings.maxOps)
    )
  )
  const call = <A, E>(effect: Effect.Effect<A, E>) =>
    fork(effect.pipe(Effect.provideService(Caller, true), Effect.withSpan("caller")))
  const sleep = (ticks: number) => (ticks === 0 ? Effect.void : Effect.sleep(ticks * TICK))
  const checkIsolation = Effect.map(
    Effect.all([Effect.serviceOption(Caller), Effect.option(Effect.currentParentSpan)]),
    (found) => model.check(Option.isNone(Option.firstSomeOf<unknown>(found)), "5: nothing of the caller is kept")
  )

  const open = ({ key, generation }: { readonly key: string; readonly generation: number }) =>
    Effect.uninterruptibleMask((restore) => {
      const plan = settings.behaviours[model.resources.length % settings.behaviours.length]!
      const resource = model.opening(key, generation)
      const close = Effect.gen(function* () {
        model.closing(resource)
        yield* checkIsolation
        yield* sleep(plan.closeTicks)
        resource.state = "closed"
        if (plan.closeDies) yield* Effect.die("close")
      })
      const outcome = { succeeds: Effect.succeed, fails: Effect.fail, dies: Effect.die }[plan.outcome](resource)
      const work = Effect.andThen(checkIsolation, sleep(plan.openTicks))
      return Effect.addFinalizer(() => close).pipe(
        Effect.andThen(plan.interruptible ? restore(work) : work),
        Effect.andThen(outcome as Effect.Effect<Resource, Resource>),
        Effect.onExit((exit) => {
          resource.state = Exit.isSuccess(exit) ? "open" : "aborted"
          resource.settled = model.now
          return Effect.void
        })
      )
    })

  const scope = yield* Scope.make()
  const { capacity, maxLifetime } = settings
  const making = fork(
    LeaseMap.make({
      open,
      capacity,
      acquireTimeout: settings.acquireTimeout * TICK,
      idleTimeToLive: settings.idleTimeToLive * TICK,
      maxLifetime: maxLifetime && maxLifetime * TICK,
      drainTimeout: settings.drainTimeout * TICK
    }).pipe(Scope.provide(scope))
  )
  run(Infinity)
  const map = yield* making.pollUnsafe()!

  const leases: Array<LeaseMap.Lease<Resource>> = []
  const holds: Array<Latch.Latch> = []
  const callers: Array<Fiber.Fiber<unknown, unknown>> = []
  const interrupted = new Set<unknown>()
  const closers: Array<Fiber.Fiber<unknown, unknown>> = []

  const borrow = (key: string, how: "get" | "use", work: Effect.Effect<void>) =>
    Effect.uninterruptibleMask((restore) => {
      const borrower: Borrower = { key, started: model.now }
      const stale = model.resources.filter(({ invalidated }) => invalidated)
      model.borrowers.push(borrower)
      const enjoy = (lease: LeaseMap.Lease<Resource>) =>
        Effect.acquireUseRelease(
          Effect.sync(() => {
            model.check(lease.generation === lease.value.generation, "4: a lease names its generation")
            model.lent(lease.value, borrower, stale)
            leases.push(lease)
          }),
          () => work,
          () =>
            Effect.sync(() => {
              lease.value.users--
              lease.value.rested = model.now
            })
        )
      const lend = how === "use" ? map.use(key, enjoy) : Effect.scoped(Effect.flatMap(map.get(key), enjoy))
      return Effect.map(Effect.exit(restore(lend)), (exit) => {
        borrower.answered ??= model.now
        if (Exit.isSuccess(exit)) return
        if (!Cause.hasInterrupts(exit.cause)) return model.refused(borrower, Cause.squash(exit.cause))
        model.check(interrupted.has(Fiber.getCurrent()), "1: nobody is interrupted by another")
      })
    })

  const close = (key: string) =>
    Effect.suspend(() => {
      const before = model.existing.filter((resource) => resource.key === key)
      model.drains.push({ ...model.now, key })
      const allClosed = () => before.every(({ state }) => state === "closed")
      return Effect.map(map.close(key), () => model.check(allClosed(), "close waits for every generation"))
    })

  const runTasks = (limit: number) => (run(limit) ? Effect.map(map.stats, (stats) => model.atRest(stats)) : Effect.void)
  const tick = Effect.gen(function* () {
    yield* runTasks(Infinity)
    model.now = { ...model.now, tick: model.now.tick + 1 }
    yield* TestClock.adjust(TICK)
  })
  /** Counts from the latest. */
  const pick = <A>(items: ReadonlyArray<A>, index: number): A | undefined => items.at(-1 - (index % items.length))

  for (const [step, tasks] of settings.steps) {
    if (step.do === "get") {
      holds.push(Latch.makeUnsafe())
      callers.push(call(borrow(step.key, "get", holds.at(-1)!.await)))
    } else if (step.do === "use") {
      const once = borrow(step.key, "use", sleep(step.ticks))
      callers.push(call(step.times === 1 ? once : Effect.andThen(once, once)))
    } else if (step.do === "release") {
      holds.splice(step.index % holds.length, 1)[0]?.openUnsafe()
    } else if (step.do === "interrupt") {
      const running = callers.filter((fiber) => !fiber.pollUnsafe())
      interrupted.add(pick(running, step.index))
      pick(running, step.index)?.interruptUnsafe()
    } else if (step.do === "invalidate") {
      const lease = pick(leases, step.index)
      if (lease) {
        lease.value.invalidated = true
        yield* map.invalidate(lease.value.key, lease.generation)
      }
    } else if (step.do === "close") {
      closers.push(call(close(step.key)))
    } else {
      yield* tick
    }
    yield* runTasks(tasks)
  }

  model.drains.push(model.now)
  closers.push(call(Effect.map(Scope.close(scope, Exit.void), () => model.check(!model.existing.length, "6: waits"))))
  const deadline = model.now.tick + settings.drainTimeout + SLOWEST_OPEN + SLOWEST_CLOSE
  yield* runTasks(Infinity)
  while (closers.some((fiber) => !fiber.pollUnsafe()) && model.now.tick < deadline) {
    yield* Effect.andThen(tick, () => runTasks(Infinity))
  }
  for (const hold of holds) hold.openUnsafe()
  while (callers.some((fiber) => !fiber.pollUnsafe()) && model.now.tick < deadline + 5) {
    yield* Effect.andThen(tick, () => runTasks(Infinity))
  }

  const succeeded = (fiber: Fiber.Fiber<unknown, unknown>) => fiber.pollUnsafe()?._tag === "Success"
  model.check(closers.every(succeeded), "6: closes and shutdown end in time")
  model.check(
    callers.every((fiber) => (interrupted.has(fiber) ? fiber.pollUnsafe() : succeeded(fiber))),
    "every caller gets an answer"
  )
  model.check(model.existing.length === 0, "6: everything is closed")
  const { sleeps } = yield* TestClock.testClockWith((clock) => Effect.succeed(clock.stateUnsafe()))
  model.check(sleeps.length === 0, "5: no timer outlives the map")
  assert.deepStrictEqual(model.violations, [])
})

it("keeps its six rules and true stats under random schedules", () =>
  fc.assert(
    fc.asyncProperty(scenario, (settings) =>
      Effect.andThen(TestClock.adjust(0), play(settings)).pipe(
        Random.withSeed(settings.order.join()),
        Effect.provide([TestClock.layer(), Logger.layer([])]),
        Effect.runPromise
      )
    ),
    { seed: Number(process.env.LEASE_SEED ?? 1), numRuns: Number(process.env.LEASE_RUNS ?? 400) }
  ))
