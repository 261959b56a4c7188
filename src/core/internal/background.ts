import { AsyncResource } from "node:async_hooks"
import { Clock, Context, Effect, type Fiber, FiberSet, Scope, Tracer } from "effect"

/**
 * Starts supervised work that keeps nothing of whoever set it off. The work sees the services and the
 * `AsyncLocalStorage` of construction time and no span, and is interrupted when the owner's scope closes.
 */
export interface Background<R = never> {
  readonly context: Context.Context<R>
  readonly clock: Clock.Clock
  /** Runs the effect at once, up to its first suspension. */
  readonly fork: <A, E>(effect: Effect.Effect<A, E, R>) => Fiber.Fiber<A, E>
  /** Calls a function outside the caller's `AsyncLocalStorage`. */
  readonly detached: <A>(run: () => A) => A
}

export const make = <R = never>(): Effect.Effect<Background<R>, never, R | Scope.Scope> =>
  Effect.gen(function* () {
    const fibers = yield* FiberSet.make()
    const context = Context.omit(Tracer.ParentSpan, Scope.Scope)(yield* Effect.context<R>()) as Context.Context<R>
    const run = yield* Effect.setContext(FiberSet.runtime(fibers)<R>(), context)
    const resource = new AsyncResource("mcp-sessions")
    return {
      context,
      clock: Context.get(context, Clock.Clock),
      fork: (effect) => resource.runInAsyncScope(run, undefined, effect),
      detached: (run) => resource.runInAsyncScope(run)
    } as Background<R>
  })
