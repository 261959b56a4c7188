// @effect-diagnostics unknownInEffectCatch:off
// What a callback throws has no type, and must reach its caller unwrapped.
import { Effect, identity, Predicate } from "effect"
import { whenAborted } from "./failures.ts"

export type Outcome<A> = A | PromiseLike<A> | Effect.Effect<A, unknown>

/**
 * Runs a user's callback until it has settled. An abort interrupts an effect and waits for its finalizers. A promise
 * cannot be interrupted, so it is waited for. What the callback throws is the failure.
 */
export const settle = <A>(run: () => Outcome<A>, signal?: AbortSignal): Effect.Effect<A, unknown> =>
  Effect.flatMap(Effect.try({ try: run, catch: identity }), (outcome) => {
    if (Effect.isEffect(outcome)) {
      const effect = outcome as Effect.Effect<A, unknown>
      return signal ? Effect.raceFirst(effect, whenAborted(signal)) : effect
    }
    if (!Predicate.isPromiseLike(outcome)) return Effect.succeed(outcome as A)
    return Effect.tryPromise({ try: () => outcome as PromiseLike<A>, catch: identity })
  })

/** Closes something of the user's. A close that fails or hangs must not keep the connection's place. */
export const closeWithin = (closeable: { close(): Promise<void> }, timeout: number): Effect.Effect<unknown> =>
  Effect.exit(
    Effect.timeout(
      settle(() => closeable.close()),
      timeout
    )
  )
