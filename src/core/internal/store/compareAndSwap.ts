import { Effect, Option } from "effect"

/** Each round that is lost is another process's write, and a record sees only a few of those at a time. */
const MAX_ROUNDS = 8

/**
 * Repeats a conditional change of a record for as long as another writer gets there first, which `attempt` says by
 * giving `None`. Each attempt must start from the current record. The result is `None` if every round was lost.
 */
export const compareAndSwap = <A, E>(
  attempt: Effect.Effect<Option.Option<A>, E>,
  roundsLeft = MAX_ROUNDS
): Effect.Effect<Option.Option<A>, E> =>
  Effect.flatMap(attempt, (result) =>
    Option.isSome(result) || roundsLeft === 1 ? Effect.succeed(result) : compareAndSwap(attempt, roundsLeft - 1)
  )
