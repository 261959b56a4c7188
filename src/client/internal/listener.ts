/** Holds the stream on which a server speaks unasked, and opens it again when it drops. */
import { Effect, Random } from "effect"
import type { Fault } from "../../transport/internal/channel.ts"
import type { Connection } from "./connection.ts"

const FIRST_DELAY = 100
const MAX_DELAY = 30_000
/** A stream that lasted this long was healthy, and the backoff starts over. */
const HEALTHY = 10_000
/** A 409 may be our own earlier stream, which the server has not yet seen close. */
const MAX_CONFLICTS = 6

const isFinal = (fault: Fault, failures: number): boolean => {
  if (fault._tag !== "Refused") return ["Malformed", "Redirected", "Rejected", "Ended", "Closed"].includes(fault._tag)
  if (fault.status === 409) return failures >= MAX_CONFLICTS
  return fault.status === 501 || (fault.status < 500 && ![401, 403, 408, 429].includes(fault.status))
}

/** A refused stream costs no session, but some refusals are worth a ping. */
const hintsAtLoss = (fault: Fault): boolean =>
  fault._tag === "Refused" && (fault.status === 404 || (fault.status !== 409 && /session/i.test(fault.body)))

const hold = (
  connection: Connection,
  stream: Effect.Effect<number | undefined, Fault>,
  failures = 0
): Effect.Effect<void> =>
  Effect.suspend(() => {
    const { timers } = connection.pool
    const started = timers.now()
    const again = (asked: number | undefined): Effect.Effect<void> => {
      const streak = timers.now() - started >= HEALTHY ? 0 : failures
      const ceiling = Math.min(FIRST_DELAY * 2 ** streak, MAX_DELAY)
      return Random.nextBetween(ceiling / 2, ceiling).pipe(
        Effect.flatMap((delay) => Effect.sleep(Math.round(Math.max(delay, Math.min(asked ?? 0, 10 * MAX_DELAY))))),
        Effect.flatMap(() => (connection.lost ? Effect.void : hold(connection, stream, streak + 1)))
      )
    }
    return Effect.matchEffect(stream, {
      onSuccess: again,
      onFailure: (fault) => {
        if (hintsAtLoss(fault) && connection.channel.sessionId !== undefined) connection.suspect(fault)
        return isFinal(fault, failures) ? Effect.void : again(undefined)
      }
    })
  })

/** The GET stream of a session. */
export const listen = (connection: Connection): void => {
  const { channel, pool } = connection
  if (!pool.connector.listen || !channel.listen || channel.sessionId === undefined) return
  connection.fork(hold(connection, connection.inBackground(channel.listen.bind(channel))))
}

/** Without sessions a server says nothing unasked, so the first reader of notifications subscribes to list changes. */
export const subscribe = (connection: Connection): void => {
  if (connection.subscribed || !connection.isModern || !connection.pool.connector.listen) return
  connection.subscribed = true
  const { tools, prompts, resources } = connection.handshake?.capabilities ?? {}
  const notifications = {
    ...(tools?.listChanged && { toolsListChanged: true }),
    ...(prompts?.listChanged && { promptsListChanged: true }),
    ...(resources?.listChanged && { resourcesListChanged: true })
  }
  if (Object.keys(notifications).length === 0) return
  const stream = connection.inBackground((headers) =>
    connection.ask("subscriptions/listen", { notifications }, { caller: connection.accepted, headers })
  )
  connection.fork(hold(connection, Effect.as(stream, undefined)))
}
