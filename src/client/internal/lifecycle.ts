/** How a session comes to be, fresh, stored or attached, and how it ends. */
import { Cause, Effect, Exit, Fiber, Scope } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { CloseReason, Generation } from "../../core/internal/lease/leases.ts"
import type { SessionError, SessionTerminated } from "../../transport/Failures.ts"
import type { Fault, Resumable } from "../../transport/internal/channel.ts"
import { readEnv } from "../../transport/internal/connectors.ts"
import { judge } from "../../transport/internal/judge.ts"
import type { SessionPool } from "../SessionPool.ts"
import { Connection, type Origin } from "./connection.ts"
import type { Caller } from "./credentials.ts"
import { type Handshake, shakeHands } from "./handshake.ts"
import { asHook, hookError } from "./hooks.ts"
import { listen } from "./listener.ts"
import type { Asker } from "./pending.ts"
import { idOf, type SavedSession } from "./savedSession.ts"
import type { Pool } from "./shared.ts"

/** All that ending a session may take. */
export const END_TIMEOUT = 5000
const CANCEL_GRACE = 500
const STORE_GRACE = 2000
/** How long an abandoned handshake may go on: the server may have made a session, and only its answer names it. */
const HANDSHAKE_GRACE = 1000

const EVICTIONS: ReadonlySet<CloseReason> = new Set(["idle", "capacity", "shutdown"])

type EventKind = SessionPool.Event extends infer E
  ? E extends SessionPool.Event
    ? Pick<E, "type" | "reason">
    : never
  : never

const emit = ({ pool, accepted, generation }: Connection, event: EventKind): void => {
  const { principal, conversation } = accepted.who.identity
  pool.telemetry.emit({ ...event, principal, conversation, generation })
}

export const onLost = (connection: Connection, { reason }: SessionTerminated): void => {
  const { pool, origin, accepted } = connection
  if (reason === "revision") pool.era = undefined
  if (origin === "fresh" && connection.calls === 0) pool.backoff.died(accepted.key, reason === "forgotten")
  if (connection.held) pool.retention?.condemn(connection.held)
  if (connection.announced && reason !== "no-affinity" && reason !== "attached")
    emit(connection, { type: "lost", reason })
  // Otherwise it stays in the pool until a call has met it.
  if (pool.settings.onLost === "replace") pool.leases.invalidate(connection.key, connection.generation, "lost")
  connection.retire("lost")
}

export const onRetire = (connection: Connection, reason: CloseReason): void => {
  if (connection.held && !EVICTIONS.has(reason) && reason !== "released")
    connection.pool.retention?.condemn(connection.held)
  connection.retire(reason)
}

const terminate = (connection: Connection): Effect.Effect<void> => {
  const { channel, pool } = connection
  if (!channel.terminate || channel.sessionId === undefined) return Effect.void
  const report = (detail: string): Effect.Effect<void> =>
    Effect.sync(() =>
      pool.telemetry.warn(
        "terminate",
        `${pool.settings.name}: a session could not be ended (${detail}). The server's own expiry has to end it.`
      )
    )
  return pool.endings.withPermit(connection.inBackground(channel.terminate.bind(channel))).pipe(
    Effect.catch((fault) => report(fault._tag === "Refused" ? `HTTP ${fault.status}` : "no answer")),
    Effect.onInterrupt(() => report(`no answer within ${END_TIMEOUT} ms`))
  )
}

/** Lets the session go where somebody may come back to it, and otherwise ends it on the server. */
const end = (connection: Connection, reason: CloseReason): Effect.Effect<void> => {
  const { pool, held, origin, lost } = connection
  const { retention } = pool
  const asked = reason === "closed" || reason === "invalidated"
  const ended = lost || (origin === "attached" && !asked) ? Effect.void : terminate(connection)
  if (!held || !retention) return ended
  const discarded = Effect.suspend(() =>
    Effect.asVoid(Effect.all([retention.discard(held), ended], { concurrency: 2 }))
  )
  if (lost || asked || reason === "lifetime") return discarded
  const released = Effect.timeoutOrElse(reason === "released" ? retention.abandon(held) : retention.release(held), {
    duration: STORE_GRACE,
    orElse: () => Effect.succeed(held.saved !== undefined)
  })
  return Effect.flatMap(released, (resumable) => {
    // From here on the record is no longer this session's to answer for.
    connection.held = undefined
    if (retention.isCondemned(held)) return discarded
    return resumable ? Effect.void : ended
  })
}

/**
 * Makes the sessions that match and are being evicted end instead, and gives their ids. An eviction may yet write a
 * record, after a purge has looked for it.
 */
export const revokeEvictions = (pool: Pool, matches: (key: string) => boolean): Array<string> =>
  [...pool.live].flatMap(({ key, held, retired, lost }) => {
    if (!held || lost || !retired || !EVICTIONS.has(retired) || !matches(key)) return []
    pool.retention?.condemn(held)
    return held.snapshot().sessionId
  })

const close = (connection: Connection, given: CloseReason): Effect.Effect<void> => {
  const reason = connection.lost ? "lost" : given
  const { pool, accepted } = connection
  if (reason === "idle" || reason === "capacity") pool.churn.evicted(accepted.key, connection.calls)
  return Effect.timeoutOption(connection.close(reason), CANCEL_GRACE).pipe(
    Effect.andThen(Effect.suspend(() => end(connection, reason))),
    Effect.timeoutOption(END_TIMEOUT),
    Effect.asVoid
  )
}

interface Plan {
  readonly pool: Pool
  readonly slot: Generation<string>
  readonly asker: Asker
}

/** An open lasts for as long as anybody waits for it, so on a busy key a hook that hangs would never be let go. */
const inTime = <A, R>(
  { settings: { name, totalTimeout } }: Pool,
  hook: "env" | "onOpen",
  running: Effect.Effect<A, SessionError, R>
): Effect.Effect<A, SessionError, R> =>
  Effect.timeoutOrElse(running, {
    duration: totalTimeout,
    orElse: () => Effect.fail(hookError(name, hook, undefined, `took over ${totalTimeout} ms (totalTimeout)`))
  })

const environment = ({ pool, asker }: Plan): Effect.Effect<Record<string, string>, SessionError> => {
  const { name, env } = pool.settings
  if (!env) return Effect.succeed({})
  const provided = asHook(Effect.scoped(runCallback(() => env(asker.caller.who.identity))), name, "env")
  return inTime(pool, "env", provided).pipe(
    Effect.flatMap((answer) => {
      const variables = readEnv(answer)
      return variables
        ? Effect.succeed(variables)
        : Effect.fail(hookError(name, "env", undefined, "gave no object of strings"))
    })
  )
}

/** Its finalizers hold the connection and the slot, and nothing of the caller. */
const attend = (connection: Connection, slot: Generation<string>, scope: Scope.Scope): Effect.Effect<void> =>
  Scope.addFinalizer(
    scope,
    Effect.suspend(() => close(connection, slot.reason ?? "released"))
  )

const announceClose = (connection: Connection, slot: Generation<string>, scope: Scope.Scope): Effect.Effect<void> =>
  Scope.addFinalizer(
    scope,
    Effect.sync(() => {
      connection.pool.live.delete(connection)
      if (connection.announced)
        emit(connection, { type: "closed", reason: connection.lost ? "lost" : (slot.reason ?? "released") })
    })
  )

const connect = Effect.fnUntraced(function* (
  { pool, slot, asker }: Plan,
  origin: Origin,
  resume?: Resumable,
  env: Record<string, string> = {}
): Effect.fn.Return<Connection, SessionError, Scope.Scope> {
  const { requestTimeout } = pool.settings
  const scope = yield* Effect.scope
  const connection = new Connection(pool, slot.key, slot.generation, origin, asker.caller)
  connection.env = env
  yield* announceClose(connection, slot, scope)
  const opened = pool.connector.open({ headers: asker.headers, env, resume, receiver: connection })
  const silent: Fault = { _tag: "Silent", millis: requestTimeout, sent: true }
  connection.channel = yield* Effect.mapError(
    pool.connector.kind === "sse"
      ? Effect.timeoutOrElse(opened, { duration: requestTimeout, orElse: () => Effect.fail(silent) })
      : opened,
    (fault) => judge(fault, connection.circumstances(asker)).error
  )
  yield* attend(connection, slot, scope)
  return connection
})

const resume = (
  plan: Plan,
  origin: "stored" | "attached",
  session: Resumable,
  handshake: Handshake
): Effect.Effect<Connection, SessionError, Scope.Scope> =>
  Effect.map(connect(plan, origin, session), (connection) => {
    connection.channel.revision = handshake.revision
    connection.handshake = handshake
    return connection
  })

const greet = (
  connection: Connection,
  { caller, headers, handlers }: Asker
): Effect.Effect<Handshake, SessionError, Scope.Scope> => {
  const asker: Asker = { caller, headers, handlers }
  const handshake = shakeHands(connection, asker)
  if (connection.pool.connector.kind !== "http") return handshake
  return Effect.flatMap(Effect.forkScoped(handshake, { startImmediately: true }), (fiber) =>
    Effect.onInterrupt(Fiber.join(fiber), () =>
      asker.outgoing?.sent && connection.channel.revision === undefined && connection.channel.sessionId === undefined
        ? Effect.timeoutOption(Fiber.await(fiber), HANDSHAKE_GRACE)
        : Effect.void
    )
  )
}

const prepare = (connection: Connection, asker: Asker): Effect.Effect<void, SessionError, Scope.Scope> => {
  const { name, onOpen } = connection.pool.settings
  if (!onOpen) return Effect.void
  const session = connection.pool.innerSession(connection, asker)
  const prepared = Effect.catchCause(
    runCallback(() => onOpen({ session, identity: asker.caller.who.identity })),
    // A session that died under the hook is not the hook's failure, and the next one gets the hook again.
    (cause) => Effect.fail(connection.lost ?? hookError(name, "onOpen", Cause.squash(cause)))
  )
  return inTime(connection.pool, "onOpen", prepared)
}

const openFresh = Effect.fnUntraced(function* (plan: Plan): Effect.fn.Return<Connection, SessionError, Scope.Scope> {
  const { pool, asker } = plan
  const env = yield* environment(plan)
  const connection = yield* pool.backoff.guard(
    asker.caller.key,
    Effect.tap(connect(plan, "fresh", undefined, env), (connection) =>
      Effect.map(greet(connection, asker), (handshake) => {
        connection.handshake = handshake
      })
    )
  )
  listen(connection)
  yield* prepare(connection, asker)
  return connection
})

const retain = (connection: Connection, id: string, openedAt: number, saved?: SavedSession): void => {
  const { channel, handshake = {} } = connection
  const { sessionId } = channel
  if (sessionId === undefined) return
  const snapshot = (): SavedSession => ({ sessionId, cookies: channel.cookies, handshake, openedAt })
  connection.held = { id, snapshot, saved }
}

/** The map counts a lifetime from the open, but a stored session has used up part of its own. */
const limitLifetime = (connection: Connection, openedAt: number): void => {
  const { settings, supervisor, leases } = connection.pool
  if (settings.maxLifetime === undefined) return
  const left = openedAt + settings.maxLifetime - supervisor.clock.currentTimeMillisUnsafe()
  connection.fork(
    Effect.map(Effect.sleep(left), () => leases.invalidate(connection.key, connection.generation, "lifetime"))
  )
}

/** Resumes the stored session, or opens one and stores it. Of two processes that open at once, the loser adopts. */
const openRetained = Effect.fnUntraced(function* (plan: Plan): Effect.fn.Return<Connection, SessionError, Scope.Scope> {
  const { pool, slot, asker } = plan
  const { retention, settings, supervisor } = pool
  if (!retention) return yield* openFresh(plan)
  const id = idOf(asker.caller.who.identity.principal, asker.caller.key)
  yield* pool.purges.settled(id)
  let saved = yield* retention.load(id)
  const now = supervisor.clock.currentTimeMillisUnsafe()
  if (saved && now - saved.openedAt >= (settings.maxLifetime ?? Infinity)) {
    const old = saved
    yield* retention.discard({ id, snapshot: () => old })
    yield* endElsewhere(pool, asker.caller, old, old.handshake)
    saved = undefined
  }
  if (!saved) {
    const scope = yield* Scope.fork(yield* Effect.scope)
    const fresh = yield* Scope.provide(openFresh(plan), scope)
    // A session that was closed while it opened must not be offered to anybody.
    if (slot.reason !== undefined || fresh.lost) return fresh
    retain(fresh, id, now)
    saved = fresh.held && (yield* retention.offer(fresh.held))
    if (!saved) return fresh
    yield* Scope.close(scope, Exit.void)
  }
  const connection = yield* resume(plan, "stored", saved, saved.handshake)
  retain(connection, id, saved.openedAt, saved)
  limitLifetime(connection, saved.openedAt)
  return connection
})

export const open = Effect.fnUntraced(function* (plan: Plan): Effect.fn.Return<Connection, SessionError, Scope.Scope> {
  const { pool, slot, asker } = plan
  const { sessionId } = asker.caller.who.identity
  const connection = yield* Effect.tapError(
    sessionId === undefined ? openRetained(plan) : resume(plan, "attached", { sessionId, cookies: [] }, {}),
    (error) => Effect.sync(() => pool.telemetry.count("failed", error._tag))
  )
  if (connection.lost) return yield* connection.lost
  const { origin, held } = connection
  if (origin !== "fresh") listen(connection)
  if (held) pool.retention?.hold(held)
  if (slot.reason !== undefined) onRetire(connection, slot.reason)
  pool.live.add(connection)
  connection.announced = true
  emit(connection, origin === "fresh" ? { type: "opened", reason: origin } : { type: "resumed", reason: origin })
  return connection
})

/** Ends a session that this pool does not have open. */
export const endElsewhere = (
  pool: Pool,
  caller: Caller,
  session: Resumable,
  handshake: Handshake
): Effect.Effect<void> => {
  const slot: Generation<string> = { key: caller.key, generation: 0, reason: "closed" }
  const plan = { pool, slot, asker: { caller, headers: caller.headers } }
  return Effect.ignore(Effect.scoped(resume(plan, "attached", session, handshake)))
}
