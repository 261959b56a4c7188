import { Clock, Effect, Option } from "effect"

/** The share of its time to live for which a holder trusts a deadline. The rest is for it to stop in. */
const TRUSTED = 0.8

/**
 * How long this process may rely on a deadline in the store. It counts from when the renewal was asked for, and the
 * store from when it arrived. So the term ends first however slow the store is, and whatever its clock shows.
 */
export class Term {
  readonly timeToLive: number
  renewedAt: number

  constructor(timeToLive: number, renewedAt = -Infinity) {
    this.timeToLive = timeToLive
    this.renewedAt = renewedAt
  }

  get endsAt(): number {
    return this.renewedAt === -Infinity ? -Infinity : this.renewedAt + TRUSTED * this.timeToLive
  }

  /** The store has confirmed a deadline one time to live after `at`, or later. */
  renew(at: number): void {
    this.renewedAt = Math.max(this.renewedAt, at)
  }
}

/**
 * Keeps renewing a term, and returns once it has lapsed: `renew` said false, or has failed or hung for too long.
 * It never waits for the store to say so, since a store that is out of reach may be serving others.
 */
export const untilLapsed = Effect.fnUntraced(function* <E>(
  renew: Effect.Effect<boolean, E>,
  term: Term
): Effect.fn.Return<void> {
  const { timeToLive } = term
  let due = term.renewedAt + timeToLive / 3
  while (true) {
    yield* Effect.sleep(Math.max(Math.min(due, term.endsAt) - (yield* Clock.currentTimeMillis), 0))
    const asked = yield* Clock.currentTimeMillis
    if (asked >= term.endsAt) return
    const renewed = yield* Effect.option(Effect.timeout(renew, term.endsAt - asked))
    const answered = yield* Clock.currentTimeMillis
    // A process that has stalled may read the answer before the timeout. Others may have seen the deadline pass by then.
    if (Option.contains(renewed, false) || answered >= term.endsAt) return
    if (Option.isSome(renewed)) term.renew(asked)
    due = Option.isSome(renewed) ? asked + timeToLive / 3 : answered + timeToLive / 15
  }
})
