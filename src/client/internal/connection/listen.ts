/** Holds the stream on which a server speaks unasked, and opens it again when it drops. */
import { Effect, Result } from "effect"
import { backoff, jitter } from "../../../core/internal/backoff.ts"
import type { Fault } from "../../../transport/internal/channel.ts"
import type { Session } from "../../Session.ts"
import type { Connection } from "./connection.ts"
import { checkForLoss } from "./faults.ts"

const MAX_DELAY = 30_000
/** A stream that lasted this long was healthy, and the backoff starts over. */
const HEALTHY = 10_000
/** A 409 may be our own earlier stream, which the server has not yet seen close. */
const MAX_CONFLICTS = 6

const isFinal = (fault: Fault, failures: number): boolean => {
  if (fault._tag !== "HttpError") return ["Malformed", "Redirected", "RpcError", "Ended", "Closed"].includes(fault._tag)
  if (fault.status === 409) return failures >= MAX_CONFLICTS
  return fault.status === 501 || (fault.status < 500 && ![401, 403, 408, 429].includes(fault.status))
}

/** A refused stream costs no session, but some refusals are worth a ping. */
const hintsAtLoss = (fault: Fault): boolean =>
  fault._tag === "HttpError" && (fault.status === 404 || (fault.status !== 409 && /session/i.test(fault.body)))

const keepOpen = Effect.fnUntraced(function* (
  connection: Connection,
  stream: Effect.Effect<number | undefined, Fault>
) {
  for (let failures = 0; !connection.loss; failures++) {
    const startedAt = connection.timers.now()
    const ended = yield* Effect.result(stream)
    if (Result.isFailure(ended)) {
      if (hintsAtLoss(ended.failure) && connection.channel.sessionId !== undefined)
        checkForLoss(connection, ended.failure)
      if (isFinal(ended.failure, failures)) return
    }
    if (connection.timers.now() - startedAt >= HEALTHY) failures = 0
    const askedFor = Math.min(Result.getOrUndefined(ended) ?? 0, 10 * MAX_DELAY)
    yield* Effect.sleep(Math.max(yield* jitter(backoff(failures + 1, MAX_DELAY)), askedFor))
  }
})

/** Holds the GET stream of a session that has one. */
export const listen = (connection: Connection): void => {
  const { channel } = connection
  if (!connection.mayListen || !channel.listen || channel.sessionId === undefined) return
  connection.loop(
    "listen",
    keepOpen(
      connection,
      connection.sendInBackground((headers) => channel.listen?.(headers, () => {}) ?? Effect.undefined)
    )
  )
}

const subscribed = new WeakSet<Connection>()

/** In revision 2026-07-28 a server says nothing unasked, so the first watcher subscribes to changes of its lists. */
const subscribeToListChanges = (connection: Connection): void => {
  if (subscribed.has(connection) || !connection.isModern || !connection.mayListen) return
  subscribed.add(connection)
  const { tools, prompts, resources } = connection.handshake.capabilities ?? {}
  const notifications = {
    ...(tools?.listChanged && { toolsListChanged: true }),
    ...(prompts?.listChanged && { promptsListChanged: true }),
    ...(resources?.listChanged && { resourcesListChanged: true })
  }
  if (Object.keys(notifications).length === 0) return
  const stream = connection.sendInBackground((headers) =>
    connection.requestRaw("subscriptions/listen", { notifications }, { ...connection.backgroundContext, headers })
  )
  connection.loop("subscription", keepOpen(connection, Effect.as(stream, undefined)))
}

/** Passes on the session's notifications, until the function that it gives is called. */
export const watchNotifications = (
  connection: Connection,
  onNotification: (notification: Session.Notification) => void
): (() => void) => {
  const stop = connection.watch({ onNotification })
  subscribeToListChanges(connection)
  return stop
}
