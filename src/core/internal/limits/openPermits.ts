import { Deferred, Effect, Exit } from "effect"
import { Permits } from "./permits.ts"
import type { Principal } from "./turns.ts"

/**
 * Bounds the opens that run at once. Taking turns would not be enough, since an open that hangs keeps its permit. So
 * a principal's first open and its further ones draw on separate permits. One principal alone runs `capacity` opens,
 * and so do many principals with one each; a mix runs fewer than twice as many.
 */
export class OpenPermits {
  private readonly first: Permits
  private readonly further: Permits

  constructor(capacity: number) {
    this.first = new Permits(capacity, 1)
    this.further = new Permits(capacity - 1)
  }

  withPermit<A, E, R>(principal: Principal, open: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    // No principal is named "", so the callers without one count as one principal here.
    const owner = principal ?? ""
    return Effect.uninterruptibleMask((restore) => {
      // A further open waits for both kinds of permit, since it counts as the principal's first once the earlier ones
      // have ended.
      const kinds = this.first.roomOf(owner) > 0 ? [this.first] : [this.first, this.further]
      const free = kinds.find((permits) => permits.tryTake(owner))
      if (free) return Effect.onExit(restore(open), () => Effect.sync(() => free.release(owner)))
      const granted = Deferred.makeUnsafe<void>()
      const waits = kinds.map((permits) => ({ permits, waiter: permits.enqueue(owner) }))
      const wake = (): void => {
        for (const { permits, waiter } of waits) if (!waiter.granted) permits.leave(waiter)
        Deferred.doneUnsafe(granted, Exit.void)
      }
      for (const { waiter } of waits) waiter.wake = wake
      const leave = Effect.sync(() => waits.forEach(({ permits, waiter }) => permits.leave(waiter)))
      return Effect.ensuring(restore(Effect.andThen(Deferred.await(granted), open)), leave)
    })
  }
}
