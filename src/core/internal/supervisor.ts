import { AsyncResource } from "node:async_hooks"
import { Cause, Clock, Context, Effect, Exit, type Fiber, FiberSet, Scope, Tracer } from "effect"
import { backoff } from "./backoff.ts"
import { metricsOf } from "./metrics.ts"

/** The longest wait before a loop restarts. One that then runs for twice as long is healthy, and its backoff resets. */
const MAX_RESTART_DELAY = 10_000

type Start<R> = <A, E>(effect: Effect.Effect<A, E, R>) => Fiber.Fiber<A, E>

/**
 * Starts every background fiber. Such a fiber keeps nothing of the caller who set it off: it sees the services and the
 * `AsyncLocalStorage` of the supervisor's construction, and no span. It is interrupted when the supervisor's scope
 * closes. If it dies with a defect, that is logged and counted under the name of its task.
 */
export class Supervisor<R = never> {
  readonly context: Context.Context<R>
  readonly clock: Clock.Clock
  private readonly name: string
  private readonly start: Start<R>
  private readonly asyncContext = new AsyncResource("mcp-sessions")

  private constructor(name: string, context: Context.Context<R>, start: Start<R>) {
    this.name = name
    this.context = context
    this.clock = Context.get(context, Clock.Clock)
    this.start = start
  }

  /** `name` is that of the pool, host or other owner, for logs and metrics. */
  static make<R = never>(name: string): Effect.Effect<Supervisor<R>, never, R | Scope.Scope> {
    return Effect.gen(function* () {
      const fibers = yield* FiberSet.make()
      const context = Context.omit(Tracer.ParentSpan, Scope.Scope)(yield* Effect.context<R>()) as Context.Context<R>
      return new Supervisor(name, context, yield* Effect.setContext(FiberSet.runtime(fibers)<R>(), context))
    })
  }

  /** Runs `effect` once, starting at once and up to its first suspension. `task` is a fixed phrase. */
  fork<A, E>(task: string, effect: Effect.Effect<A, E, R>): Fiber.Fiber<A, E> {
    // Each fiber gets a resource of its own, because `AsyncLocalStorage.enterWith` writes to the current one.
    const own = this.asyncContext.runInAsyncScope(() => new AsyncResource("mcp-sessions"))
    return own.runInAsyncScope(() => this.forkForCaller(task, effect))
  }

  /** `fork`, for work that belongs to the caller's request, and so must see the caller's `AsyncLocalStorage`. */
  forkForCaller<A, E>(task: string, effect: Effect.Effect<A, E, R>): Fiber.Fiber<A, E> {
    const fiber = this.start(effect)
    fiber.addObserver((exit) => Exit.isFailure(exit) && Cause.hasDies(exit.cause) && this.report(task, exit.cause))
    return fiber
  }

  /** `fork` for a long-running loop: after a defect, `effect` starts again with a backoff. A result or a failure ends it. */
  loop<A, E>(task: string, effect: Effect.Effect<A, E, R>): Fiber.Fiber<A, E> {
    const run = (defects: number): Effect.Effect<A, E, R> => {
      const startedAt = this.clock.currentTimeMillisUnsafe()
      return Effect.catchCauseIf(effect, Cause.hasDies, (cause) => {
        this.report(task, cause)
        const wasHealthy = this.clock.currentTimeMillisUnsafe() - startedAt > 2 * MAX_RESTART_DELAY
        const streak = wasHealthy ? 1 : defects + 1
        return Effect.flatMap(Effect.sleep(backoff(streak, MAX_RESTART_DELAY)), () => run(streak))
      })
    }
    return this.fork(task, run(0))
  }

  /** A `loop` that waits `interval` before each run of `chore`. */
  every(task: string, interval: number, chore: Effect.Effect<unknown, never, R>): void {
    this.loop(task, Effect.forever(Effect.delay(chore, interval)))
  }

  /** Logs from a fiber of its own, so that a logger that throws cannot end a loop. */
  private report(task: string, cause: Cause.Cause<unknown>): void {
    const metrics = metricsOf("background", { name: this.name }, this.context)
    metrics.counter("defects_total", "Defects in background fibers", "task")(task)
    Effect.runForkWith(this.context)(Effect.logError(`${this.name}: the task "${task}" died with a defect.`, cause))
  }
}
