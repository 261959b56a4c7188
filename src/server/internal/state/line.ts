import { Deferred, Effect, Exit } from "effect"
import type { HostError } from "../../HostError.ts"
import { whenAborted } from "../failures.ts"

/** One at a time, in order of arrival. A `Semaphore` would let a newcomer overtake a waiter that is being woken. */
export class Line {
  private readonly places = new Set<Deferred.Deferred<void>>()

  /** `signal` ends the wait, not the effect. */
  run<A, E>(effect: Effect.Effect<A, E>, signal: AbortSignal): Effect.Effect<A, E | HostError> {
    return Effect.suspend(() => {
      const place = Deferred.makeUnsafe<void>()
      this.places.add(place)
      // A close aborts its users one by one. The yield keeps the next from starting in between.
      const called = Effect.andThen(Deferred.await(place), Effect.yieldNow)
      const turn = this.places.size === 1 ? Effect.void : Effect.raceFirst(called, whenAborted(signal))
      const leave = Effect.sync(() => {
        this.places.delete(place)
        const [next] = this.places
        if (next) Deferred.doneUnsafe(next, Exit.void)
      })
      return Effect.ensuring(Effect.andThen(turn, effect), leave)
    })
  }
}
