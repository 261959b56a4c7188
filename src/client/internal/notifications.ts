import { type Cause, Effect, Queue, type Scope, Stream } from "effect"
import type { CloseReason } from "../../core/internal/lease/leases.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { Session } from "../Session.ts"
import type { Connection, Watcher } from "./connection.ts"
import { subscribe } from "./listener.ts"
import { READER_BUFFER } from "./telemetry.ts"

type Sink = Queue.Queue<Session.Notification, SessionError | Cause.Done>
type Notifications = Stream.Stream<Session.Notification, SessionError>

/** Adds a watcher, and gives the function that removes it. It does not hold the session. */
export const watch = (connection: Connection, watcher: Watcher): (() => void) => {
  connection.watchers ??= new Set()
  connection.watchers.add(watcher)
  subscribe(connection)
  return () => connection.watchers?.delete(watcher)
}

/** Forwards a session's notifications until it is retired for a reason that `ends` accepts. */
const forward = (
  connection: Connection,
  sink: Sink,
  ends: (reason: CloseReason) => boolean
): Effect.Effect<CloseReason> =>
  Effect.callback((resume) => {
    const watcher: Watcher = {
      onNotification: (notification) => Queue.offerUnsafe(sink, notification),
      onRetire: (reason) => {
        if (!ends(reason)) return
        stop()
        resume(Effect.succeed(reason))
      }
    }
    const stop = watch(connection, watcher)
    if (connection.retired) watcher.onRetire(connection.retired)
    return Effect.sync(stop)
  })

const streamOf = (produce: (sink: Sink) => Effect.Effect<void, SessionError>): Notifications =>
  Stream.callback<Session.Notification, SessionError>(
    (sink) =>
      Effect.matchCauseEffect(produce(sink), {
        onSuccess: () => Queue.end(sink),
        onFailure: (cause) => Queue.failCause(sink, cause)
      }),
    { bufferSize: READER_BUFFER, strategy: "sliding" }
  )

const report = ({ lost, pool, key, generation }: Connection): Effect.Effect<void, SessionError> => {
  if (!lost) return Effect.void
  pool.leases.invalidate(key, generation, "lost")
  return Effect.fail(lost)
}

/** Those of one session. The stream ends when that closes, and fails when it is lost. */
export const pinnedNotifications = (connection: Connection): Notifications =>
  streamOf((sink) =>
    Effect.flatMap(
      forward(connection, sink, () => connection.closed || connection.lost !== undefined),
      () => report(connection)
    )
  )

/** Those of an identity, from one session to the next. The stream ends at `close` or shutdown. */
export const followedNotifications = (hold: Effect.Effect<Connection, SessionError, Scope.Scope>): Notifications =>
  streamOf((sink) => {
    const follow = Effect.gen(function* () {
      const connection = yield* hold
      const { pooling, onLost } = connection.pool.settings
      const reason = yield* forward(connection, sink, (reason) => pooling || reason !== "released" || connection.closed)
      if (onLost === "fail" || connection.origin === "attached") yield* report(connection)
      return reason !== "closed" && reason !== "shutdown"
    })
    return Effect.scoped(follow).pipe(
      Effect.repeat({ while: (again) => again }),
      Effect.catchTag("PoolClosed", () => Effect.void)
    )
  })
