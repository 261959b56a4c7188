/** Makes a session that has its handshake ready to hear the server, before its first call. */
import { type Cause, Effect, Fiber } from "effect"
import { runCallback } from "../../../core/internal/callback.ts"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import type { Session } from "../../Session.ts"
import type { Basics } from "../basics.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { Settings } from "../settings.ts"
import { listenerOf } from "./listener.ts"
import type { Reception } from "./reception.ts"
import type { ListeningParts } from "./stream.ts"

export type AttendParts = ListeningParts & Basics<"hooks" | "supervisor" | "timers">

/** How long an open waits for its GET stream. Some servers send a call's progress and questions there, and drop them until then. */
const STREAM_WAIT = 500
/** How long an open waits for the answer to `logging/setLevel`. */
const LOG_LEVEL_WAIT = 2000

/** The pools whose latest GET went unanswered for `STREAM_WAIT`. Some servers send its headers only with the first event. */
const slowToAnswer = new WeakSet<Settings>()

const awaitStream = (
  { settings, timers }: AttendParts,
  connection: Connection,
  reception: Reception
): Effect.Effect<void> => {
  if (reception.state !== "connecting" || connection.isModern) return Effect.void
  const answered = Effect.map(
    reception.until(() => reception.state !== "connecting"),
    () => void slowToAnswer.delete(settings)
  )
  const waited = timers.limit(answered, STREAM_WAIT, () => Effect.sync(() => void slowToAnswer.add(settings)))
  return slowToAnswer.has(settings) ? Effect.sync(() => void connection.fork("listen", waited)) : waited
}

/** In revision 2026-07-28 every request names the level instead. */
const askLogLevel = (
  { settings, warn, timers }: AttendParts,
  connection: Connection,
  { caller, headers }: RequestContext
) => {
  const refused = Effect.sync(() =>
    warn("logLevel", `${settings.name}: the server did not take logLevel. Calls go on.`)
  )
  const asked = connection.requestRaw("logging/setLevel", { level: settings.logLevel }, { caller, headers })
  const fiber = connection.fork(
    "log level",
    Effect.catch(asked, () => refused)
  )
  return timers.limit<unknown, never>(Fiber.await(fiber), LOG_LEVEL_WAIT, () => Effect.void)
}

/** Runs `onNotification` for one session's notifications in order, in a fiber that lives only while some wait. */
const reporterFor = ({ settings, supervisor, hooks, warn }: AttendParts, connection: Connection) => {
  const unread: Array<Session.Notification> = []
  let isRunning = false
  const failed = (cause: Cause.Cause<unknown>): Effect.Effect<void> =>
    Effect.sync(() => warn("onNotification", `${settings.name}: onNotification failed.`, { cause }))
  const reportAll = Effect.gen(function* () {
    for (let notification = unread.shift(); notification; notification = unread.shift()) {
      const input = { notification, identity: connection.backgroundContext.caller.identity }
      yield* hooks.provide(runCallback(() => settings.onNotification?.(input))).pipe(Effect.catchCause(failed))
    }
    isRunning = false
  })
  return (notification: Session.Notification): void => {
    if (unread.push(notification) > MAX_UNREAD) unread.shift()
    if (isRunning) return
    isRunning = true
    supervisor.fork("onNotification", Effect.andThen(Effect.yieldNow, reportAll))
  }
}

export const attend = Effect.fnUntraced(function* (
  parts: AttendParts,
  connection: Connection,
  context: RequestContext
) {
  const { onNotification, logLevel } = parts.settings
  const listener = listenerOf(connection)
  listener.start(onNotification && reporterFor(parts, connection))
  yield* awaitStream(parts, connection, listener.reception)
  if (logLevel && !connection.isModern) yield* askLogLevel(parts, connection, context)
})
