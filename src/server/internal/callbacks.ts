/** How the host waits for users' code. */
import { Cause, Effect, Exit } from "effect"
import { type CallbackResult, runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { HostError } from "../HostError.ts"
import { hostError, whenAborted } from "./failures.ts"

/**
 * An abort interrupts `work`, and waits for its finalizers. The race discards how `work` then ends, so a defect in a
 * finalizer is logged here.
 */
export const interruptOnAbort = <A, E>(
  work: Effect.Effect<A, E>,
  signal: AbortSignal
): Effect.Effect<A, E | HostError> => {
  const logged = Effect.onError(work, (cause) =>
    Cause.hasDies(cause) && (signal.aborted || Cause.hasInterrupts(cause))
      ? Effect.logError("A handler failed with a defect while it was being interrupted.", cause)
      : Effect.void
  )
  return Effect.raceFirst(logged, whenAborted(signal))
}

/**
 * Runs a handler until it has settled. If it gives an effect, an abort interrupts that and waits for its finalizers. A
 * promise cannot be interrupted, so it is waited for.
 */
export const runUntilAborted = <A>(handler: () => CallbackResult<A>, signal: AbortSignal): Effect.Effect<A, unknown> =>
  runCallback(() => {
    const result = handler()
    return Effect.isEffect(result) ? interruptOnAbort(result as Effect.Effect<A, unknown>, signal) : result
  })

/** Runs an effect for code that uses promises, in a fiber that only the host's teardown interrupts. */
export const runAsPromise = <A>(supervisor: Supervisor, effect: Effect.Effect<A, unknown>): Promise<A> =>
  new Promise((resolve, reject) => {
    // A defect is for the promise's owner to handle, so `Effect.exit` keeps it from the supervisor's log.
    supervisor.forkForCaller("handler", Effect.exit(effect)).addObserver((outer) => {
      const exit = Exit.isSuccess(outer) ? outer.value : Exit.failCause(outer.cause)
      if (Exit.isSuccess(exit)) resolve(exit.value)
      else reject(Cause.hasInterruptsOnly(exit.cause) ? hostError("cancelled") : Cause.squash(exit.cause))
    })
  })

/** Closes a server or transport of the user's. A close that fails or hangs must not keep the session's place. */
export const closeWithin = (closeable: { close(): Promise<void> }, timeout: number): Effect.Effect<unknown> =>
  runCallback(() => closeable.close()).pipe(Effect.timeout(timeout), Effect.exit)
