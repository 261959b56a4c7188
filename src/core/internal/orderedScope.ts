import { Effect, Scope } from "effect"

/** Builds something whose parts close in reverse order, even where its owner's finalizers run in parallel. */
export const inOrderedScope = <A, E, R>(build: Effect.Effect<A, E, R>): Effect.Effect<A, E, R | Scope.Scope> =>
  Effect.flatMap(
    Effect.flatMap(Effect.scope, (owner) => Scope.fork(owner, "sequential")),
    (scope) => Scope.provide(build, scope)
  )
