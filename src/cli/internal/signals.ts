import { Effect, type Scope } from "effect"

/** The signals that ask a command to stop. Only Windows sends SIGBREAK, for Ctrl+Break. */
export const STOP_SIGNALS: ReadonlyArray<NodeJS.Signals> = ["SIGTERM", "SIGINT", "SIGBREAK"]

/** Calls `listener` for each of these signals, in place of their default, until the scope closes. */
export const onSignals = (
  names: ReadonlyArray<NodeJS.Signals>,
  listener: () => void
): Effect.Effect<void, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => names.forEach((name) => process.on(name, listener))),
    () => Effect.sync(() => names.forEach((name) => process.off(name, listener)))
  )
