/** What happens when the terminal that the command was started in is closed. */
import { closeSync } from "node:fs"
import { isatty } from "node:tty"
import { Clock, Effect, type Scope } from "effect"
import { onSignals } from "./signals.ts"

const POLL_INTERVAL = 250
/** A terminal's SIGHUP may come a little before it closes, or, by way of the shell, a little after. */
const SIGNAL_WINDOW = 2000

const terminals = [0, 1, 2].filter((descriptor) => isatty(descriptor))

const closedTerminals = (): ReadonlyArray<number> => terminals.filter((descriptor) => !isatty(descriptor))

/** Call it last. As it exits, Node 20 restores the modes of each terminal that is still open, and aborts if that fails. */
export const releaseClosedTerminals = (): void => closedTerminals().forEach((descriptor) => closeSync(descriptor))

/**
 * Ends when the terminal closes at about the time of a SIGHUP. A SIGHUP alone is from `kill`, and a terminal that closes
 * with none was left on purpose, as with `disown`.
 */
export const awaitHangUp = Effect.fnUntraced(function* (isClosed: () => boolean, lastSignalAt: () => number) {
  while (!isClosed()) yield* Effect.sleep(POLL_INTERVAL)
  const closedAt = yield* Clock.currentTimeMillis
  while (lastSignalAt() < closedAt - SIGNAL_WINDOW) {
    if ((yield* Clock.currentTimeMillis) >= closedAt + SIGNAL_WINDOW) return yield* Effect.never
    yield* Effect.sleep(POLL_INTERVAL)
  }
})

/** For a command to which SIGHUP means something else than the end. */
export const onHangUp = Effect.fnUntraced(function* (listener: () => void): Effect.fn.Return<void, never, Scope.Scope> {
  if (terminals.length === 0) return
  const clock = yield* Clock.Clock
  let lastSignalAt = -Infinity
  yield* onSignals(["SIGHUP"], () => {
    lastSignalAt = clock.currentTimeMillisUnsafe()
  })
  const hangUp = awaitHangUp(
    () => closedTerminals().length > 0,
    () => lastSignalAt
  )
  yield* Effect.forkScoped(Effect.andThen(hangUp, Effect.sync(listener)))
})
