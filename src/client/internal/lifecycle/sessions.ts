/** A pool's sessions: the map that holds them, and what happens when one opens, is lost, is retired and closes. */
import { Effect, Scope } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import { type CloseReason, type Generation, Leases } from "../../../core/internal/lease/leases.ts"
import type { OpenPermits } from "../../../core/internal/limits/openPermits.ts"
import type { Placement } from "../../../core/internal/limits/places.ts"
import type { SessionError, SessionTerminated } from "../../../transport/Failures.ts"
import type { PoolEvent } from "../../PoolService.ts"
import { namesOfKey, tagsOfKey } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { Connection, ConnectionParts } from "../connection/connection.ts"
import { makeHandshaker } from "../connection/handshake.ts"
import type { Health } from "../health.ts"
import { attend } from "../listening/attend.ts"
import { makeRetention } from "../retention/retention.ts"
import type { Telemetry } from "../telemetry.ts"
import { closeReasonOf, makeCloseSession, staysResumable } from "./close.ts"
import { type Connect, endUnopened, makeConnect } from "./connect.ts"
import { makeOpenFresh, type OpenSession } from "./fresh.ts"
import { LateEnds } from "./lateEnds.ts"
import { type Logout, makeLogout } from "./logout.ts"
import { OpenPacing } from "./pacing.ts"
import { makeResumeOrOpen } from "./resume.ts"
import { RunningLogouts } from "./runningLogouts.ts"

interface SessionsParts extends Basics<"accounts">, Omit<ConnectionParts, "onLost" | "onProven"> {
  readonly telemetry: Pick<Telemetry, "publish" | "openFailed">
  readonly health: Health
  readonly places: Placement
  readonly opens: OpenPermits
  /** Called whenever `map.stats` may have changed. */
  readonly onChange: () => void
}

export interface Sessions {
  readonly map: Leases<string, Connection, SessionError>
  readonly open: OpenSession
  readonly dropLost: (connection: Connection) => void
  readonly keepsDying: (key: string) => boolean
  readonly logout: Logout
  /** Refuses new borrows, drains and closes every session, and lets logouts finish. */
  readonly shutdown: Effect.Effect<unknown>
}

type EventKind<E = PoolEvent> = E extends PoolEvent ? Pick<E, "type" | "reason"> : never

export const makeSessions = Effect.fnUntraced(function* (
  parts: SessionsParts
): Effect.fn.Return<Sessions, InvalidConfig, Scope.Scope> {
  const { settings, supervisor, timers, warn, telemetry, places, onChange } = parts
  const { connector, maxMessageSize, maxLifetime } = settings
  const openChannel = yield* connector.start({ name: settings.name, clock: supervisor.clock, timers, maxMessageSize })
  const retention = yield* makeRetention(parts)
  const handshaker = makeHandshaker(settings)
  const pacing = new OpenPacing(parts)
  const logouts = new RunningLogouts()
  const lateEnds =
    retention && maxLifetime !== undefined
      ? new LateEnds(parts, retention, (caller, session) => endUnopened(connect, caller, session))
      : undefined

  const publish = ({ backgroundContext, slot: { generation } }: Connection, event: EventKind): void => {
    const { principal, conversation } = backgroundContext.caller.identity
    telemetry.publish({ ...event, principal, conversation, generation })
  }

  const retire = ({ slot }: Connection, reason: CloseReason): void => map.invalidate(slot.key, slot.generation, reason)

  const onRetire = (connection: Connection, reason: CloseReason): void => {
    if (!staysResumable(reason)) retention?.markEnded(connection)
    connection.retire(reason)
  }

  const onLost = (connection: Connection, { reason }: SessionTerminated, wasOpen: boolean): void => {
    if (reason === "revision") handshaker.forgetEra()
    // A child that exits during its handshake fails that open, and is paced for that.
    const failsOpen = reason === "exit" && connection.handshake.revision === undefined
    if (connection.origin === "fresh" && connection.resultCount === 0 && !failsOpen) {
      pacing.noteEarlyLoss(connection.backgroundContext.caller.key, reason === "forgotten")
    }
    retention?.markEnded(connection)
    if (wasOpen && reason !== "no-affinity" && reason !== "attached") publish(connection, { type: "lost", reason })
    // With `onLost: "fail"` it stays in the map until a call has met the loss.
    if (settings.onLost === "replace") retire(connection, "lost")
  }

  const map = yield* Leases.make<string, Connection, SessionError>(
    {
      ...settings,
      tagsOf: tagsOfKey,
      principalOf: (key) => namesOfKey(key).principal,
      // Without pooling, no later caller could use the session.
      finishesOpens: settings.pooling,
      onRetire,
      onChange
    },
    places
  )
  const connectionParts = { ...parts, onLost, onProven: (key: string) => pacing.noteSuccess(key) }
  const close = makeCloseSession(settings.name, warn, retention, lateEnds)
  const connect: Connect = makeConnect(connectionParts, openChannel, close)
  const openFresh = makeOpenFresh(parts, connect, handshaker, pacing, parts.health)
  const onExpired = (connection: Connection): void => retire(connection, "lifetime")
  const openOwn = retention
    ? makeResumeOrOpen({ retention, logouts, lateEnds, connect, openFresh, maxLifetime, onExpired })
    : openFresh

  /** The sessions that have had their `opened` or `resumed`, and are still to have their `closed`. */
  const announced = new WeakMap<Generation<string>, Connection>()

  /** A function of its own, so that the finalizer holds nothing of the caller who opened the session. */
  const announceClose = (slot: Generation<string>): Effect.Effect<void> =>
    Effect.sync(() => {
      const connection = announced.get(slot)
      if (connection) publish(connection, { type: "closed", reason: closeReasonOf(connection) })
    })

  const open: OpenSession = Effect.fnUntraced(function* (slot, context) {
    // Added first, so it runs last: `closed` is published when all of the close is done.
    yield* Scope.addFinalizer(yield* Effect.scope, announceClose(slot))
    const { sessionId } = context.caller.identity
    const connection = yield* Effect.tapError(
      sessionId === undefined
        ? openOwn(slot, context)
        : connect(slot, context, { origin: "attached", session: { sessionId, cookies: [] } }),
      (error) => Effect.sync(() => telemetry.openFailed(error._tag))
    )
    const { origin } = connection
    if (connection.loss) return yield* connection.loss
    retention?.keepAlive(connection)
    connection.markOpen()
    announced.set(slot, connection)
    publish(connection, origin === "fresh" ? { type: "opened", reason: origin } : { type: "resumed", reason: origin })
    // A resumed session starts listening only now. A loss that its stream reveals must reach its callers, and not just
    // fail the open.
    if (origin !== "fresh") yield* attend(parts, connection, context)
    if (slot.reason !== undefined) onRetire(connection, slot.reason)
    return connection
  })

  return {
    map,
    open,
    dropLost: (connection) => retire(connection, "lost"),
    keepsDying: (key) => pacing.keepsDying(key),
    logout: makeLogout({ ...parts, map, retention, logouts, lateEnds, connect }),
    shutdown: Effect.all([map.shutdown, logouts.finished], { concurrency: "unbounded" })
  }
})
