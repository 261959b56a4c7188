import { Effect, type Scope } from "effect"

/** Calls `listener` for each of these signals, in place of their default, until the scope closes. */
export const onSignals = (
  names: ReadonlyArray<NodeJS.Signals>,
  listener: () => void
): Effect.Effect<void, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => names.forEach((name) => process.on(name, listener))),
    () => Effect.sync(() => names.forEach((name) => process.off(name, listener)))
  )
