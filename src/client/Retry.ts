import { Cause, Duration, Effect, Predicate, Random, Schedule } from "effect"
import type { OutcomeUnknown, SessionTerminated, Unavailable } from "../transport/Failures.ts"

/** The failures that a pool's `retry` is asked about. `OutcomeUnknown` comes only for calls that are safe to repeat. */
export type Repeatable = SessionTerminated | Unavailable | OutcomeUnknown

const BUDGET = 10_000
const FIRST_DELAY = 100
const MAX_DELAY = 2000

/** Goes at once to the first fresh session; otherwise backs off with jitter, within the budget. */
const policy = <E>(accepts: (error: E) => boolean): Schedule.Schedule<number, E> =>
  Schedule.fromStepWithMetadata(
    Effect.sync(() => {
      let healed = false
      let backoffs = 0
      return ({ input, attempt, elapsed }: Schedule.InputMetadata<E>) => {
        const asked = Predicate.isTagged(input, "Unavailable") ? ((input as E & Unavailable).retryAfter ?? 0) : 0
        if (!accepts(input) || elapsed + asked > BUDGET || elapsed >= BUDGET) return Cause.done(attempt)
        if (Predicate.isTagged(input, "SessionTerminated") && !healed) {
          healed = true
          return Effect.succeed<[number, Duration.Duration]>([attempt, Duration.zero])
        }
        const ceiling = Math.min(FIRST_DELAY * 2 ** backoffs++, MAX_DELAY)
        return Effect.map(Random.nextBetween(ceiling / 2, ceiling), (delay): [number, Duration.Duration] => [
          attempt,
          Duration.millis(Math.round(Math.min(asked + delay, BUDGET - elapsed)))
        ])
      }
    })
  )

/**
 * Repeats at once on the first fresh session, otherwise backs off with jitter from 100 ms to 2 s, and gives up after
 * about 10 seconds. A command that cannot be started is not tried again.
 */
const default_: Schedule.Schedule<number, Repeatable> = policy((error) => error.reason !== "spawn")

export { default_ as default }

/**
 * For `Effect.retry` around the scope of a lease. Runs the workflow again when its session was lost, but only if
 * none of its calls that are unsafe to repeat had run.
 */
export const onFreshSession: Schedule.Schedule<number, unknown> = policy((error) => {
  if (!Predicate.isTagged(error, "SessionTerminated")) return false
  const { completedCalls, reason } = error as SessionTerminated
  return completedCalls === 0 && reason !== "attached"
})
