import { Effect, type Exit } from "effect"

/** `Effect.onExit` for a finalizer that is synchronous. It spares each use three steps of the fiber. */
export const always = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  finalize: (exit: Exit.Exit<A, E>) => void
): Effect.Effect<A, E, R> => Effect.onExitPrimitive(effect, (exit) => void finalize(exit))
