/** What a `Session` gives as streams: its notifications, and the changes of one resource. */
import { type Cause, Effect, Queue, type Scope, Stream } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import { MAX_UNREAD } from "../../../core/internal/eventFeed.ts"
import { RequestError, type SessionError } from "../../../transport/Failures.ts"
import type { Session } from "../../Session.ts"
import type { Run } from "../call/model.ts"
import type { Connection } from "../connection/connection.ts"
import { listenerOf } from "../listening/listener.ts"

/** The longest pause before a reader subscribes on a fresh session. */
const MAX_DELAY = 2000
/** The loss of a session that lasted this long starts the backoff over. */
const HEALTHY = 10_000

/** One session that a stream reads from. */
export interface Pinned {
  readonly connection: Connection
  /** Makes a call on this very session. */
  readonly run: Run
  /** It has taken the place of an earlier one. */
  readonly isSuccessor: boolean
}

/** Reads from a session for as long as it is not interrupted. */
export type Read = (pinned: Pinned) => Effect.Effect<never, SessionError, Scope.Scope>

/** Runs `read` on each session of a `Session` in turn, and ends with the last. */
export type Follow = (read: Read) => Effect.Effect<void, SessionError>

const streamOf = <A>(follow: Follow, read: (emit: (value: A) => void) => Read): Stream.Stream<A, SessionError> =>
  Stream.callback(
    (sink: Queue.Queue<A, SessionError | Cause.Done>) =>
      Queue.into(follow(read((value) => Queue.offerUnsafe(sink, value))), sink),
    { bufferSize: MAX_UNREAD, strategy: "sliding" }
  )

const untilScopeCloses = (start: () => () => void): Effect.Effect<unknown, never, Scope.Scope> =>
  Effect.acquireRelease(Effect.sync(start), (stop) => Effect.sync(stop))

export const notificationsOf = (follow: Follow): Session["notifications"] =>
  streamOf<Session.Notification>(
    follow,
    (emit) =>
      ({ connection }) =>
        Effect.andThen(
          untilScopeCloses(() => listenerOf(connection).watch(emit)),
          Effect.never
        )
  )

/** A server may name a part of the resource that was subscribed to. */
export const isWithin = (changed: unknown, uri: string): changed is string =>
  typeof changed === "string" && (changed === uri || changed.startsWith(uri.endsWith("/") ? uri : `${uri}/`))

const unheard = ({ poolName, mayListen }: Connection): RequestError => {
  const why = mayListen ? "the server offers no stream for them" : "the endpoint has listen: false"
  return new RequestError({
    reason: "protocol",
    message: `${poolName}: this resource's changes cannot be heard: ${why}.`
  })
}

/** Paces one reader's sessions. Without it, a server that loses each session once it has subscribed is asked in a tight loop. */
const makePacer = (): ((connection: Connection) => Effect.Effect<void>) => {
  let previous: { readonly connection: Connection; readonly since: number } | undefined
  let quickLosses = 0
  return (connection) => {
    const now = connection.timers.now()
    quickLosses = previous?.connection.loss && now - previous.since < HEALTHY ? quickLosses + 1 : 0
    previous = { connection, since: now }
    return quickLosses > 1 ? Effect.sleep(backoff(quickLosses - 1, MAX_DELAY)) : Effect.void
  }
}

export const changesOf = (follow: Follow, uri: string): Stream.Stream<Session.ResourceEvent, SessionError> =>
  streamOf<Session.ResourceEvent>(follow, (emit) => {
    const pace = makePacer()
    return Effect.fnUntraced(function* ({ connection, run, isSuccessor }) {
      const listener = listenerOf(connection)
      yield* listener.started
      // The pause holds the session, so that closing it still ends the stream.
      yield* pace(connection)
      const onNotification = ({ method, params }: Session.Notification): void => {
        if (method === "notifications/resources/updated" && isWithin(params?.uri, uri))
          emit({ type: "updated", uri: params.uri })
      }
      yield* untilScopeCloses(() => connection.watch({ onNotification }))
      const reception = yield* Effect.acquireRelease(
        Effect.sync(() => listener.join(uri)),
        () => Effect.sync(() => listener.leave(uri))
      )
      const subscribe = listener.inOrder(
        run({ kind: "raw", method: "resources/subscribe", params: { uri } }, { idempotent: true })
      )
      // A subscription of revision 2026-07-28 has begun when it is acknowledged, so waiting for that is no gap.
      if (connection.isModern) yield* reception.until(() => reception.state !== "connecting")
      for (let wasGap = isSuccessor; ; wasGap = true) {
        const { opens } = reception
        // This comes first: if the stream was refused because the session is gone, the request reveals the loss.
        if (!connection.isModern && connection.mayListen) yield* subscribe
        if (reception.state === "over") return yield* (connection.isModern && reception.error) || unheard(connection)
        if (wasGap && reception.state === "open" && reception.opens === opens) emit({ type: "resync" })
        yield* reception.until(() => reception.opens > opens || reception.state === "over")
      }
    })
  })
