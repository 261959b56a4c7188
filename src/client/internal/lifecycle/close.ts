/** Closes a session here, and either ends it on the server or leaves it resumable. */
import { Effect, Semaphore } from "effect"
import type { CloseReason } from "../../../core/internal/lease/leases.ts"
import type { Warn } from "../../../core/internal/warnings.ts"
import type { Connection } from "../connection/connection.ts"
import type { Retention } from "../retention/retention.ts"
import { watchChurn } from "./churn.ts"
import type { LateEnds } from "./lateEnds.ts"

/** All that closing a session may take. */
const END_TIMEOUT = 5000
/** How much of that goes to delivering cancellations. */
const CANCEL_GRACE = 500
const MAX_CONCURRENT_DELETES = 256

export type CloseSession = (connection: Connection) => Effect.Effect<void>

/** Whether a session that closes for this reason may still be resumed. */
export const staysResumable = (reason: CloseReason): boolean =>
  reason === "idle" || reason === "capacity" || reason === "shutdown" || reason === "released"

export const closeReasonOf = ({ loss, slot }: Connection): CloseReason => (loss ? "lost" : (slot.reason ?? "released"))

export const makeCloseSession = (
  name: string,
  warn: Warn,
  retention: Retention | undefined,
  lateEnds: LateEnds | undefined
): CloseSession => {
  const deletes = Semaphore.makeUnsafe(MAX_CONCURRENT_DELETES)
  const noteEviction = watchChurn(name, warn)

  const notEnded = (detail: string): Effect.Effect<void> =>
    Effect.sync(() =>
      warn("terminate", `${name}: a session could not be ended (${detail}). The server's own expiry has to end it.`)
    )

  /** An attached session is somebody else's, and is ended only on request. */
  const endOnServer = (connection: Connection, reason: CloseReason): Effect.Effect<void> => {
    const { channel, isForgotten, origin } = connection
    const isOursToEnd = origin !== "attached" || reason === "closed" || reason === "invalidated"
    if (isForgotten || !isOursToEnd || !channel.terminate || channel.sessionId === undefined) return Effect.void
    return deletes.withPermit(connection.sendInBackground(channel.terminate.bind(channel))).pipe(
      Effect.catch((fault) => notEnded(fault._tag === "HttpError" ? `HTTP ${fault.status}` : "no answer")),
      Effect.onInterrupt(() => notEnded(`no answer within ${END_TIMEOUT} ms`))
    )
  }

  const close = Effect.fnUntraced(function* (connection: Connection) {
    const reason = closeReasonOf(connection)
    if (reason === "idle" || reason === "capacity")
      noteEviction(connection.backgroundContext.caller.key, connection.resultCount)
    yield* Effect.timeoutOption(connection.close(reason), CANCEL_GRACE)
    if (!retention) return yield* endOnServer(connection, reason)
    const mayResume = staysResumable(reason) && !connection.loss
    const stored = retention.stored(connection)
    if (mayResume && (yield* retention.release(connection, reason === "released"))) return
    // Another pool may still be calling this session, even if its record is gone: that pool may have removed it at
    // `maxLifetime`.
    if (lateEnds && stored && (mayResume || reason === "lifetime")) {
      yield* retention.discard(connection)
      if (!lateEnds.postpone(connection.backgroundContext.caller, stored)) yield* endOnServer(connection, reason)
    } else {
      yield* Effect.all([retention.discard(connection), endOnServer(connection, reason)], { concurrency: 2 })
    }
  })

  return (connection) => Effect.asVoid(Effect.timeoutOption(close(connection), END_TIMEOUT))
}
