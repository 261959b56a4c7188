import { Cause, Context, Effect } from "effect"
import { HookError } from "../../transport/Failures.ts"

/** Adds the pool's services beneath those of the running fiber, and a scope. */
export const withServices = <A, E>(
  effect: Effect.Effect<A, E>,
  services: Context.Context<never>
): Effect.Effect<A, E> =>
  Effect.updateContext(Effect.scoped(effect), (own: Context.Context<never>) => Context.merge(services, own))

/** The cause stays out of the message: it is the user's own text, and may hold a credential. */
export const hookError = (name: string, reason: HookError["reason"], cause: unknown, problem?: string): HookError => {
  const message = `${name}: ${reason} ${problem ?? "failed; see this error's cause"}. The call did not run.`
  return new HookError({ reason, message, cause })
}

/** A callback's failure or defect, as a `HookError`. */
export const asHook = <A, R>(
  effect: Effect.Effect<A, unknown, R>,
  name: string,
  reason: HookError["reason"]
): Effect.Effect<A, HookError, R> =>
  Effect.catchCause(effect, (cause) => Effect.fail(hookError(name, reason, Cause.squash(cause))))
