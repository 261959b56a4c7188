import type { Progress } from "@modelcontextprotocol/client"
import { type Cause, Effect, Fiber, Queue } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import type { Basics } from "../basics.ts"
import type { Call } from "./model.ts"

/**
 * Runs the call's `onProgress` for each report, in order, in a fiber beside the call. When the call has ended,
 * `onProgress` may catch up until the call's deadline.
 */
export const withProgress = Effect.fnUntraced(function* <A, E>(
  { settings, timers, warn }: Basics<"settings" | "timers" | "warn">,
  call: Call,
  run: (call: Call) => Effect.Effect<A, E>
) {
  const queue = yield* Queue.sliding<Progress, Cause.Done>(MAX_UNREAD)
  const failed = (cause: Cause.Cause<unknown>): Effect.Effect<void> =>
    Effect.sync(() => warn("onProgress", `${settings.name}: onProgress failed; the call goes on.`, { cause }))
  const report = (progress: Progress): Effect.Effect<unknown> =>
    runCallback(() => call.options.onProgress?.(progress)).pipe(Effect.catchCause(failed))
  const reportAll = Effect.forever(Effect.flatMap(Queue.take(queue), report), { disableYield: true })
  const reporter = yield* Effect.forkChild(reportAll)
  const caughtUp = (): Effect.Effect<unknown> =>
    timers.limit<unknown, never>(Fiber.await(reporter), call.deadline - timers.now(), () => Effect.void)
  return yield* Effect.exit(run({ ...call, onProgress: (progress) => Queue.offerUnsafe(queue, progress) })).pipe(
    Effect.tap(Effect.andThen(Queue.end(queue), caughtUp)),
    Effect.ensuring(Fiber.interrupt(reporter)),
    Effect.flatten
  )
})
