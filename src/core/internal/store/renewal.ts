import { Clock, Effect, Option } from "effect"

/** The share of its time to live for which a holder trusts a hold. The rest is for it to stop in. */
const TRUSTED = 0.8

/**
 * Keeps renewing a hold, and returns once it has lapsed: `renew` said false, or has failed or hung for too long.
 * It never waits for the store to say so, since a store that is out of reach may be serving others.
 */
export const untilLapsed = Effect.fnUntraced(function* <E>(
  renew: Effect.Effect<boolean, E>,
  timeToLive: number,
  since: number
): Effect.fn.Return<void> {
  let trustedUntil = since + TRUSTED * timeToLive
  let pause = timeToLive / 3 - ((yield* Clock.currentTimeMillis) - since)
  while (true) {
    yield* Effect.sleep(Math.max(pause, 0))
    const asked = yield* Clock.currentTimeMillis
    if (asked >= trustedUntil) return
    const renewed = yield* Effect.option(Effect.timeout(renew, trustedUntil - asked))
    if (Option.contains(renewed, false)) return
    if (Option.isSome(renewed)) trustedUntil = asked + TRUSTED * timeToLive
    const left = trustedUntil - (yield* Clock.currentTimeMillis)
    pause = Option.isSome(renewed) ? left - (TRUSTED - 1 / 3) * timeToLive : Math.min(timeToLive / 15, left)
  }
})
