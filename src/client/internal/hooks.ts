import { Cause, Context, Effect } from "effect"
import { type CallbackResult, runCallback } from "../../core/internal/callback.ts"
import { type HeaderMap, readHeaders } from "../../protocol/headers.ts"
import { HookError } from "../../transport/Failures.ts"

/** Runs the user's callbacks for one pool. */
export interface Hooks {
  /** Runs `effect` in a scope, with the pool's services beneath those of the running fiber. */
  readonly provide: <A, E>(effect: Effect.Effect<A, E>) => Effect.Effect<A, E>
  /** Runs a callback as `provide` does. Its failure or defect becomes a `HookError`. */
  readonly run: <A>(hook: HookError["reason"], callback: () => CallbackResult<A>) => Effect.Effect<A, HookError>
  /** `run`, for a callback that gives headers, which are checked. */
  readonly headers: (hook: HookError["reason"], callback: () => unknown) => Effect.Effect<HeaderMap, HookError>
  /** The cause stays out of the message: it is the user's own text, and may hold a credential. */
  readonly error: (hook: HookError["reason"], problem: string | undefined, cause?: unknown) => HookError
}

export const makeHooks = (name: string, services: Context.Context<never>): Hooks => {
  const provide: Hooks["provide"] = (effect) =>
    Effect.updateContext(Effect.scoped(effect), (own: Context.Context<never>) => Context.merge(services, own))
  const error: Hooks["error"] = (reason, problem = "failed; see this error's cause", cause) =>
    new HookError({ reason, message: `${name}: ${reason} ${problem}. The call did not run.`, cause })
  const run: Hooks["run"] = (hook, callback) =>
    Effect.catchCause(provide(runCallback(callback)), (cause) =>
      Effect.fail(error(hook, undefined, Cause.squash(cause)))
    )
  const headers: Hooks["headers"] = (hook, callback) =>
    Effect.flatMap(run(hook, callback), (answer) =>
      Effect.mapError(Effect.fromResult(readHeaders(answer)), (problem) =>
        error(hook, `gave headers that are refused: ${problem}`)
      )
    )
  return { provide, run, headers, error }
}
