/**
 * Drives a program on `TestClock`. Time moves only when no fiber and no promise can go on, and then straight to the
 * next timer, so the order of events depends on nothing but the program.
 */
import { Clock, Context, Duration, Effect, Exit, type Fiber, Layer, Random, Scheduler, Scope } from "effect"
import { TestClock } from "effect/testing"

/** Far from zero, which the library may use for "never". */
const EPOCH = 1_000_000_000
const MAX_MILLIS = 15 * 60_000
/** Turns of the event loop: several times what a long run takes. */
const MAX_TURNS = 100_000

export class Timeline {
  private context!: Context.Context<never>
  private clock!: TestClock.TestClock
  private scheduled = 0
  private turns = 0
  private halted = false

  private readonly scheduler = new Scheduler.MixedScheduler("async", (task) => {
    let waiting = true
    const take = (): boolean => {
      if (!waiting) return false
      waiting = false
      this.scheduled--
      return true
    }
    this.scheduled++
    setImmediate(() => take() && !this.halted && task())
    return take
  })

  /** Milliseconds since the storm began. */
  get now(): number {
    return this.clock.currentTimeMillisUnsafe() - EPOCH
  }

  get timers(): number {
    return this.clock.stateUnsafe().sleeps.length
  }

  /** Ends on time, even for a process that has stalled. */
  sleep(millis: number): Effect.Effect<void> {
    return this.clock.sleep(Duration.millis(Math.ceil(millis)))
  }

  fork<A, E>(effect: Effect.Effect<A, E>): Fiber.Fiber<A, E> {
    return Effect.runForkWith(this.context)(effect)
  }

  promise<A, E>(effect: Effect.Effect<A, E>, signal?: AbortSignal): Promise<A> {
    return Effect.runPromiseWith(this.context)(effect, { signal })
  }

  /** Runs `program`, and calls `observe` whenever all is at rest. Gives the reason if it does not come to an end. */
  async run(
    program: Effect.Effect<void>,
    options: {
      readonly seed: number
      readonly stepsBeforeYield: number
      readonly leadIn: number
      readonly observe: () => void
    }
  ): Promise<string | undefined> {
    const scope = Scope.makeUnsafe()
    const services = await Effect.runPromise(
      Layer.buildWithScope(TestClock.layer(), scope).pipe(
        Effect.flatMap((clock) => Effect.provideContext(Effect.context<never>(), clock)),
        Random.withSeed(options.seed)
      )
    )
    this.clock = Context.get(services, Clock.Clock) as TestClock.TestClock
    // Real timers and `Date.now` know whole milliseconds only. Fractions would leave remainders too small to sleep off.
    const sleep = (duration: Duration.Duration) => this.sleep(Duration.toMillis(duration))
    this.context = services.pipe(
      Context.add(Clock.Clock, { ...this.clock, sleep }),
      Context.add(Scheduler.Scheduler, this.scheduler),
      Context.add(Scheduler.MaxOpsBeforeYield, options.stepsBeforeYield)
    )
    try {
      await this.promise(this.clock.setTime(EPOCH - options.leadIn))
      return await this.drive(this.fork(program), options.observe)
    } finally {
      this.halted = true
      await Effect.runPromise(Scope.close(scope, Exit.void))
    }
  }

  private async drive(fiber: Fiber.Fiber<void>, observe: () => void): Promise<string | undefined> {
    while (await this.rest()) {
      observe()
      const exit = fiber.pollUnsafe()
      if (exit) return void (await Effect.runPromise(exit))
      const [next] = this.clock.stateUnsafe().sleeps
      if (!next) return "everything waits, and no timer is set"
      if (next[0] - EPOCH > MAX_MILLIS) return `it had not ended after ${MAX_MILLIS} ms`
      this.fork(this.clock.setTime(next[0]))
    }
    return `it was still busy at ${this.now} ms, after ${MAX_TURNS} turns of the event loop`
  }

  private async rest(): Promise<boolean> {
    while (this.turns++ < MAX_TURNS) {
      await new Promise(setImmediate)
      if (this.scheduled === 0) return true
    }
    return false
  }
}
