import { Duration, Effect, Exit, Fiber } from "effect"
import { DeadlineHeap, type Entry } from "./deadlineHeap.ts"
import { monotonicMillis } from "./monotonic.ts"
import type { Supervisor } from "./supervisor.ts"

export interface Timer extends Entry {
  deadline: number
  readonly fire: () => void
  /** Set if something would wait for ever without this timer, so that `end` must fire it early. */
  readonly firesAtEnd: boolean
}

/** Clocks round, so a timer this close to its deadline is due. */
const TOLERANCE = 0.01
/** A sleep that ends this much too late shows that the process was frozen or busy, and may have input to read. */
const LATE = 1
/** The longest that timers which are due wait for that input to be read. */
const MAX_CATCH_UP = 500

/** One turn of the event loop reads the sockets, and what it has read may be handed on at its very end. */
const afterReads = Effect.andThen(Effect.yieldNow, Effect.yieldNow)

/**
 * Deadlines that almost never pass, on Effect's `Clock`. Setting or clearing one is a heap operation, where
 * `Effect.timeout` would fork two fibers and a Node timer for every call. One fiber sleeps until the earliest.
 */
export class Timers {
  /** True after `end`: no timer fires any more. */
  isEnded = false
  private readonly supervisor: Supervisor
  private readonly pending = new DeadlineHeap<Timer>()
  /** When `sleeper` wakes. While timers fire it is `-Infinity`, so that those which they set start no second sleeper. */
  private wakeAt = Infinity
  private sleeper: Fiber.Fiber<void> | undefined

  constructor(supervisor: Supervisor) {
    this.supervisor = supervisor
  }

  /** Monotonic milliseconds. */
  now(): number {
    return monotonicMillis(this.supervisor.clock)
  }

  after(millis: number, fire: () => void, firesAtEnd = false): Timer {
    const timer = { deadline: this.now() + millis, fire, firesAtEnd, position: -1, arrival: 0 }
    this.pending.place(timer)
    if (timer.deadline < this.wakeAt) {
      this.sleeper?.interruptUnsafe()
      this.sleeper = this.supervisor.loop("timers", this.sleepAndFire)
    }
    return timer
  }

  /** Moves a pending timer to `millis` from now, which must not be earlier than its deadline. */
  postpone(timer: Timer | undefined, millis: number): void {
    if (!timer || timer.position < 0) return
    timer.deadline = this.now() + millis
    this.pending.place(timer)
  }

  clear(timer: Timer | undefined): void {
    if (timer && timer.position >= 0) this.pending.remove(timer)
  }

  sleep(millis: number): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const timer = this.after(millis, () => resume(Effect.void))
      return Effect.sync(() => this.clear(timer))
    })
  }

  /** `Effect.timeoutOrElse` with one fiber in place of two. `late` runs once `effect` has stopped, at `end` at the latest. */
  limit<A, E>(effect: Effect.Effect<A, E>, millis: number, late: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
    if (millis <= 0 || this.isEnded) return late()
    return Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(Effect.forkChild(effect, { startImmediately: true }), (fiber) => {
        let expired = false
        const expire = (): void => {
          expired = true
          fiber.interruptUnsafe()
        }
        const timer = this.after(millis, expire, true)
        return Effect.flatMap(Effect.exit(restore(Fiber.join(fiber))), (exit) => {
          this.clear(timer)
          if (!fiber.pollUnsafe()) return Effect.andThen(Fiber.interrupt(fiber), exit)
          return expired && Exit.hasInterrupts(exit) ? late() : exit
        })
      })
    )
  }

  /** For the owner to call before its scope stops the fiber that sleeps. */
  end(): void {
    this.isEnded = true
    for (let timer = this.pending.takeDue(Infinity); timer; timer = this.pending.takeDue(Infinity)) {
      if (timer.firesAtEnd) timer.fire()
    }
  }

  private readonly sleepAndFire: Effect.Effect<void> = Effect.suspend(() => {
    this.wakeAt = this.pending.earliest?.deadline ?? Infinity
    if (this.wakeAt === Infinity) return Effect.void
    const start = this.now()
    const delay = Math.max(this.wakeAt - start, TOLERANCE)
    const { clock } = this.supervisor
    return Effect.flatMap(clock.sleep(Duration.millis(delay)), () => {
      const now = this.now()
      const lateness = now - start - delay
      const isAnyDue = (this.pending.earliest?.deadline ?? Infinity) <= now
      if (lateness <= LATE || !isAnyDue) return this.fireUpTo(now)
      // Node runs timers before it reads sockets, so replies that came in time would be timed out unread.
      const catchUp = Effect.andThen(clock.sleep(Duration.millis(Math.min(lateness, MAX_CATCH_UP))), afterReads)
      return Effect.flatMap(catchUp, () => this.fireUpTo(now))
    })
  })

  /** Fires the timers that were due at `time`, and gives the sleep until the next. */
  private fireUpTo(time: number): Effect.Effect<void> {
    const limit = time + TOLERANCE
    this.wakeAt = -Infinity
    for (let timer = this.pending.takeDue(limit); timer; timer = this.pending.takeDue(limit)) timer.fire()
    return this.sleepAndFire
  }
}
