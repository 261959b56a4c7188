/** How the host waits for users' code. */
import { Effect } from "effect"
import { type CallbackResult, runCallback } from "../../core/internal/callback.ts"
import { whenAborted } from "./failures.ts"

/**
 * Runs a handler until it has settled. If it gives an effect, an abort interrupts that and waits for its finalizers. A
 * promise cannot be interrupted, so it is waited for.
 */
export const runHandler = <A>(handler: () => CallbackResult<A>, signal: AbortSignal): Effect.Effect<A, unknown> =>
  runCallback(() => {
    const result = handler()
    return Effect.isEffect(result) ? Effect.raceFirst(result as Effect.Effect<A, unknown>, whenAborted(signal)) : result
  })

/** Closes a server or transport of the user's. A close that fails or hangs must not keep the session's place. */
export const closeWithin = (closeable: { close(): Promise<void> }, timeout: number): Effect.Effect<unknown> =>
  runCallback(() => closeable.close()).pipe(Effect.timeout(timeout), Effect.exit)
