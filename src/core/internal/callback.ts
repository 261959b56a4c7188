// @effect-diagnostics unknownInEffectCatch:off
// What a callback throws has no type, and must reach its caller unwrapped.
import { Effect, identity, Predicate } from "effect"

/** What a user's callback may give. */
export type CallbackResult<A, R = never> = A | PromiseLike<A> | Effect.Effect<A, unknown, R>

/** Runs a user's callback, and then the effect or promise that it gives. What it throws or rejects with is the failure. */
export const runCallback = <A, R = never>(callback: () => CallbackResult<A, R>): Effect.Effect<A, unknown, R> =>
  Effect.flatMap(Effect.try({ try: callback, catch: identity }), (result) => {
    if (Effect.isEffect(result)) return result as Effect.Effect<A, unknown, R>
    if (!Predicate.isPromiseLike(result)) return Effect.succeed(result as A)
    return Effect.tryPromise({ try: () => result as PromiseLike<A>, catch: identity })
  })

/** Runs a callback of the Promise API, with a `signal` that interruption aborts. */
export const runAbortable = <A>(callback: (signal: AbortSignal) => A | PromiseLike<A>): Effect.Effect<A, unknown> =>
  Effect.tryPromise({ try: async (signal) => callback(signal), catch: identity })
