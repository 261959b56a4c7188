/** A session's notifications as a stream. */
import { type Cause, Effect, Queue, type Scope, Stream } from "effect"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import type { SessionError, SessionTerminated } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import type { Connection } from "../connection/connection.ts"
import { watchNotifications } from "../connection/listen.ts"
import type { Settings } from "../settings.ts"

type Sink = Queue.Queue<Session.Notification, SessionError | Cause.Done>
type Notifications = Stream.Stream<Session.Notification, SessionError>

/** Fails with the session's loss, if it is lost. */
export type FailIfLost = (connection: Connection) => Effect.Effect<void, SessionTerminated>

const forwardUntil = (connection: Connection, sink: Sink, isOver: () => boolean): Effect.Effect<void> =>
  Effect.acquireUseRelease(
    Effect.sync(() => watchNotifications(connection, (notification) => Queue.offerUnsafe(sink, notification))),
    () => connection.until(isOver),
    (stop) => Effect.sync(stop)
  )

const streamOf = (produce: (sink: Sink) => Effect.Effect<void, SessionError>): Notifications =>
  Stream.callback((sink: Sink) => Queue.into(produce(sink), sink), { bufferSize: MAX_UNREAD, strategy: "sliding" })

/** Those of one session. The stream ends when that closes, and fails when it is lost. */
export const notificationsOfSession = (connection: Connection, failIfLost: FailIfLost): Notifications =>
  streamOf((sink) => {
    const isOver = (): boolean => connection.isClosed || connection.loss !== undefined
    return Effect.flatMap(forwardUntil(connection, sink, isOver), () => failIfLost(connection))
  })

/** Those of an identity, from one session to the next. The stream ends at `close` or shutdown. */
export const notificationsOfIdentity = (
  { pooling, onLost }: Settings,
  hold: Effect.Effect<Connection, SessionError, Scope.Scope>,
  failIfLost: FailIfLost
): Notifications =>
  streamOf((sink) => {
    const followOne = Effect.gen(function* () {
      const connection = yield* hold
      // Without pooling, a session is retired as "released" from its start.
      const isInUse = (): boolean =>
        connection.closeReason === undefined ||
        (!pooling && connection.closeReason === "released" && !connection.isClosed)
      yield* forwardUntil(connection, sink, () => !isInUse())
      if (onLost === "fail" || connection.origin === "attached") yield* failIfLost(connection)
      return connection.closeReason
    })
    return Effect.scoped(followOne).pipe(
      Effect.repeat({ until: (reason) => reason === "closed" || reason === "shutdown" }),
      Effect.catchTag("PoolClosed", () => Effect.void)
    )
  })
