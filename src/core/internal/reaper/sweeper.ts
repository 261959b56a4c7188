import { Clock, Effect } from "effect"
import type { StoreError } from "../../Errors.ts"
import type { SessionStore } from "../../SessionStore.ts"

export interface Sweeper {
  readonly claim: (limit: number) => Effect.Effect<ReadonlyArray<SessionStore.Record>, StoreError>
  /** Whether the store was away so lately that a record may have expired while in use. */
  readonly inDoubt: Effect.Effect<boolean>
}

/**
 * Claims expired records, but none for one `timeToLive` after the store has been away: what ran out meanwhile may
 * well be in use, and its holders need the time to say so.
 */
export const sweeper = (store: SessionStore.Service, space: string, timeToLive: number): Sweeper => {
  let resumeAt = -Infinity
  const away = Effect.sync(() => {
    resumeAt = Infinity
  })
  // A write that matches nothing: a store may answer reads while it refuses writes.
  const probe = store.claim({ space: `${space}/probe`, limit: 1, timeToLive })
  const inDoubt = Effect.map(Clock.currentTimeMillis, (now) => now < resumeAt)
  const claim = Effect.fnUntraced(
    function* (limit: number) {
      if (!(yield* inDoubt)) return yield* store.claim({ space, limit, timeToLive })
      yield* probe
      resumeAt = Math.min(resumeAt, (yield* Clock.currentTimeMillis) + timeToLive)
      return []
    },
    Effect.tapError(() => away)
  )
  return { claim, inDoubt }
}
