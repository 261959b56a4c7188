import { Effect } from "effect"
import { always } from "../always.ts"
import type { Permits } from "./permits.ts"

/** Runs `effect` while it has one of `permits`. If it must wait for that, a failure of `giveUp` ends the wait. */
export const withPermit = <A, E, E2 = never>(
  permits: Permits,
  effect: Effect.Effect<A, E>,
  giveUp?: () => Effect.Effect<never, E2>
): Effect.Effect<A, E | E2> =>
  Effect.uninterruptibleMask((restore): Effect.Effect<A, E | E2> => {
    if (permits.tryTake()) return always(restore(effect), () => permits.release())
    const waiter = permits.enqueue()
    const granted = Effect.callback<void>((resume) => {
      // The yield lets the one who has released finish its own step first.
      if (waiter.granted) resume(Effect.void)
      else waiter.wake = () => resume(Effect.yieldNow)
    })
    const waited = giveUp ? Effect.raceFirst(granted, giveUp()) : granted
    return always(restore(Effect.andThen(waited, effect)), () => permits.leave(waiter))
  })
