import type { Progress } from "@modelcontextprotocol/client"
import { type Cause, Effect, Fiber, Queue } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import type { Timers } from "../../../core/internal/timers.ts"

/** Runs a call's `onProgress` for each report, in order, in a fiber beside the call. */
export class ProgressReporter {
  private readonly onProgress: (progress: Progress) => unknown
  private readonly onFailure: (cause: Cause.Cause<unknown>) => void
  private queue: Queue.Queue<Progress, Cause.Done> | undefined

  constructor(onProgress: (progress: Progress) => unknown, onFailure: (cause: Cause.Cause<unknown>) => void) {
    this.onProgress = onProgress
    this.onFailure = onFailure
  }

  readonly report = (progress: Progress): void => void (this.queue && Queue.offerUnsafe(this.queue, progress))

  /** When the call has ended, `onProgress` may catch up until the call's deadline. */
  runWith<A, E>(call: Effect.Effect<A, E>, timers: Timers, deadline: number): Effect.Effect<A, E> {
    return Effect.gen({ self: this }, function* () {
      const queue = yield* Queue.sliding<Progress, Cause.Done>(MAX_UNREAD)
      this.queue = queue
      const reportNext = Effect.flatMap(Queue.take(queue), (progress) =>
        Effect.catchCause(
          runCallback(() => this.onProgress(progress)),
          (cause) => Effect.sync(() => this.onFailure(cause))
        )
      )
      const finish = (reporter: Fiber.Fiber<never, Cause.Done>): Effect.Effect<unknown> =>
        Effect.andThen(Queue.end(queue), () =>
          timers.limit<unknown, never>(Fiber.await(reporter), deadline - timers.now(), () => Effect.void)
        )
      return yield* Effect.acquireUseRelease(
        Effect.forkChild(Effect.forever(reportNext, { disableYield: true })),
        (reporter) => Effect.flatten(Effect.tap(Effect.exit(call), () => finish(reporter))),
        Fiber.interrupt
      )
    })
  }
}
