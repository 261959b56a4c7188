import { Effect } from "effect"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { RoundTrip } from "../http/roundTrip.ts"

/** Runs `following` until it ends, or its client leaves. */
export type WhileConnected = <A, E>(
  http: RoundTrip,
  principal: string | undefined,
  following: Effect.Effect<A, E>
) => Effect.Effect<A | undefined, E | HostError>

/** A follower has no place among the sessions, so followers have `capacity` of their own. A named principal gets half. */
export const makeWhileConnected = (capacity: number): WhileConnected => {
  const counts = new Map<string | undefined, number>()
  let total = 0
  const add = (principal: string | undefined, change: number): void => {
    const count = (counts.get(principal) ?? 0) + change
    total += change
    if (count > 0) counts.set(principal, count)
    else counts.delete(principal)
  }
  return (http, principal, following) => {
    const admit = Effect.suspend(() => {
      const hasShare = principal === undefined || (counts.get(principal) ?? 0) < capacity / 2
      return hasShare && total < capacity ? Effect.succeed(add(principal, 1)) : fail("capacity")
    })
    const gone = Effect.callback<undefined>((resume) => http.onGone(() => resume(Effect.undefined)))
    return Effect.acquireUseRelease(
      admit,
      () => Effect.raceFirst(following, gone),
      () => Effect.sync(() => add(principal, -1))
    )
  }
}
