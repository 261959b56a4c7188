import { Effect, Option } from "effect"
import type { Ledger } from "./state/ledger.ts"

/**
 * The last step of a shutdown, when every connection is closed: waits for aborted handlers, then lets the reaper work
 * for as long as it gets anywhere.
 */
export const finishReaping = Effect.fnUntraced(function* ({ settings, running, reaping, holds }: Ledger) {
  const { name, drainTimeout } = settings
  yield* Effect.timeoutOption(running.none.await, drainTimeout)
  // With a durable store another replica will finish the work, so it gets one round.
  let before: number
  do {
    before = reaping.stats().deleted
    if (Option.isSome(yield* Effect.timeoutOption(reaping.settled, drainTimeout))) break
  } while (!holds && reaping.stats().deleted > before)
  const { backlog } = reaping.stats()
  if (backlog + running.keys.size === 0) return
  const fate = holds ? "Another replica will delete them." : "They are lost: a durable store would keep track of them."
  yield* Effect.logWarning(
    `${name}: shut down with ${backlog} conversations not yet deleted and ${running.keys.size} still in use. ${fate}`
  )
})
