import { Effect, Predicate } from "effect"

/** Runs a user's callback, which may give a value or an effect, or throw. A promise, which the types rule out, is awaited. */
export const invoke = <A, R>(run: () => A | Effect.Effect<A, unknown, R>): Effect.Effect<A, unknown, R> =>
  Effect.suspend(() => {
    const answer = run()
    if (Effect.isEffect(answer)) return answer as Effect.Effect<A, unknown, R>
    return Predicate.isPromiseLike(answer) ? attempt(() => answer as PromiseLike<A>) : Effect.succeed(answer as A)
  })

/** Turns a callback that may be async into an effect. What it throws is the failure; interruption aborts `signal`. */
export const attempt = <A>(run: (signal: AbortSignal) => A | PromiseLike<A>): Effect.Effect<A, unknown> =>
  Effect.mapError(
    Effect.tryPromise(async (signal) => run(signal)),
    ({ cause }) => cause
  )
