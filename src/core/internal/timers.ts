import { Duration, Effect, Exit, Fiber } from "effect"
import type { Background } from "./background.ts"

export interface Timer {
  /** May be moved later in place. */
  deadline: number
  readonly fire: () => void
  /** Something would wait for ever without it, so `end` fires it early. */
  readonly vital: boolean
}

/** Clocks round, so a timer this close to its deadline is due. */
const TOLERANCE = 0.01

/**
 * Deadlines that almost never pass, on Effect's `Clock`. Setting and clearing one is a `Set` operation, where
 * `Effect.timeout` would fork two fibers and a Node timer for every call. One fiber sleeps until the earliest.
 */
export class Timers {
  /** No timer fires any more. */
  isEnded = false
  private readonly background: Background
  private readonly pending = new Set<Timer>()
  private wakeAt = Infinity
  private sleeper: Fiber.Fiber<void> | undefined

  constructor(background: Background) {
    this.background = background
  }

  /** Monotonic milliseconds. */
  now(): number {
    return Number(this.background.clock.monotonicTimeNanosUnsafe()) / 1e6
  }

  after(millis: number, fire: () => void, vital = false): Timer {
    const timer = { deadline: this.now() + millis, fire, vital }
    this.pending.add(timer)
    if (timer.deadline < this.wakeAt) this.arm(timer.deadline)
    return timer
  }

  clear(timer: Timer | undefined): void {
    if (timer) this.pending.delete(timer)
  }

  sleep(millis: number): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const timer = this.after(millis, () => resume(Effect.void))
      return Effect.sync(() => this.clear(timer))
    })
  }

  /** `Effect.timeoutOrElse` with one fiber in place of two. `late` runs once the effect has stopped, at `end` at the latest. */
  limit<A, E>(effect: Effect.Effect<A, E>, millis: number, late: () => Effect.Effect<A, E>): Effect.Effect<A, E> {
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
    for (const timer of [...this.pending]) if (this.pending.delete(timer) && timer.vital) timer.fire()
  }

  private arm(deadline: number): void {
    this.sleeper?.interruptUnsafe()
    this.wakeAt = deadline
    const delay = Duration.millis(Math.max(deadline - this.now(), TOLERANCE))
    this.sleeper = this.background.fork(Effect.map(this.background.clock.sleep(delay), () => this.wake()))
  }

  private wake(): void {
    const now = this.now() + TOLERANCE
    this.sleeper = undefined
    // Nothing arms while timers fire: the next deadline is found afterwards.
    this.wakeAt = -Infinity
    let next = Infinity
    try {
      for (const timer of [...this.pending]) {
        if (timer.deadline <= now && this.pending.delete(timer)) timer.fire()
      }
    } finally {
      for (const timer of this.pending) next = Math.min(next, timer.deadline)
      this.wakeAt = Infinity
      if (next < Infinity) this.arm(next)
    }
  }
}
