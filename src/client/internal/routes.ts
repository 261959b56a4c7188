/** The three kinds of `Session`: a handle that borrows for each call, a lease, and the one that hooks get. */
import { Effect, Exit, Latch, Result, Scope, Stream } from "effect"
import { PoolClosed } from "../../core/Errors.ts"
import type { Open } from "../../core/internal/lease/leases.ts"
import { CREDENTIALS, type HeaderMap } from "../../protocol/headers.ts"
import { type RequestError, type SessionError, SessionTerminated } from "../../transport/Failures.ts"
import type { Identity } from "../Identity.ts"
import type { Session } from "../Session.ts"
import { type Call, mayHaveRun, type Route } from "./call.ts"
import type { Connection } from "./connection.ts"
import { type Caller, identityError } from "./credentials.ts"
import type { Checked } from "./identity.ts"
import { open } from "./lifecycle.ts"
import { followedNotifications, pinnedNotifications } from "./notifications.ts"
import type { Asker } from "./pending.ts"
import { type Binding, makeSession, perform, UNSENT } from "./session.ts"
import type { Pool } from "./shared.ts"

type Who = Result.Result<Checked, RequestError>

/** How long a lease's failed call waits to learn whether its siblings ran. */
const SIBLING_WAIT = 1000

let unpooled = 0

/** The headers with which each refused open was made. */
const refusedWith = new WeakMap<SessionError, HeaderMap>()

const identifier = (pool: Pool, who: Who): Route["identify"] => {
  const { credentials } = pool
  const fixed = credentials.isStatic
    ? Effect.fromResult(Result.map(who, (checked) => credentials.unprovided(checked)))
    : undefined
  return () => fixed ?? Effect.flatMap(Effect.fromResult(who), (checked) => credentials.identify(checked))
}

const opener =
  (pool: Pool, { caller, headers, meta, handlers }: Call): Open<string, Connection, SessionError> =>
  (slot) =>
    Effect.tapError(open({ pool, slot, asker: { caller, headers, meta, handlers } }), (error) =>
      Effect.sync(() => error._tag === "Unauthorized" && refusedWith.set(error, caller.headers))
    )

/** Borrows with `take`, and again if an open that it shared was refused for somebody else's token. */
const borrowing = <A, R>(
  pool: Pool,
  call: Call,
  take: (key: string, open: Open<string, Connection, SessionError>) => Effect.Effect<A, SessionError, R>
): Effect.Effect<A, SessionError, R> => {
  const { key, headers } = call.caller
  return Effect.catchIf(
    take(pool.settings.pooling ? key : `${key}${++unpooled}`, opener(pool, call)),
    (error) => {
      const theirs = refusedWith.get(error)
      return theirs !== undefined && [...CREDENTIALS].some((name) => theirs[name] !== headers[name])
    },
    () => borrowing(pool, call, take)
  )
}

/** Without pooling, a session ends as soon as its one borrower leaves. */
const borrowed = (connection: Connection): Connection => {
  const { leases, settings } = connection.pool
  if (!settings.pooling) leases.invalidate(connection.key, connection.generation, "released")
  return connection
}

const admitted = <A>(
  connection: Connection,
  call: Call,
  since: number,
  use: (connection: Connection) => Effect.Effect<A, SessionError>
): Effect.Effect<A, SessionError> => {
  const { permits, telemetry, timers } = connection.pool
  if (call.operation.method === UNSENT) return use(connection)
  return permits.use(
    connection.gate,
    Effect.suspend(() => {
      telemetry.waited(timers.now() - since)
      return use(connection)
    })
  )
}

/** Holds the identity's session until the scope closes. */
const hold = (pool: Pool, who: Who): Effect.Effect<Connection, SessionError, Scope.Scope> =>
  Effect.flatMap(Effect.scope, (scope) => {
    const route: Route = {
      identify: identifier(pool, who),
      replaces: true,
      borrow: (call, use) =>
        borrowing(pool, call, (key, open) => pool.leases.get(key, open)).pipe(
          Scope.provide(scope),
          Effect.flatMap(({ value }) => use(borrowed(value)))
        )
    }
    return perform(pool, { who, route }, { method: UNSENT, safe: true, run: Effect.succeed })
  })

export const handle = (pool: Pool, identity: Identity | undefined): Session => {
  const who = pool.credentials.check(identity)
  const route: Route = {
    identify: identifier(pool, who),
    replaces: true,
    borrow: (call, use) => {
      const since = pool.timers.now()
      return borrowing(pool, call, (key, open) =>
        pool.leases.use(key, open, (connection) => admitted(borrowed(connection), call, since, use))
      )
    }
  }
  return makeSession(pool, { who, route, notifications: followedNotifications(hold(pool, who)) })
}

export const inner = (connection: Connection, { caller, meta = {} }: Asker): Session => {
  const { pool } = connection
  const route: Route = {
    identify: (_, refreshed) =>
      refreshed
        ? Effect.orElseSucceed(pool.credentials.identifyAgain(caller), () => caller)
        : Effect.map(pool.credentials.sinceRefreshed(caller), (current) => current ?? caller),
    replaces: false,
    meta,
    borrow: (_, use) => use(connection)
  }
  return makeSession(pool, { who: Result.succeed(caller.who), route, notifications: pinnedNotifications(connection) })
}

interface Ledger {
  readonly around: NonNullable<Binding["around"]>
  /** Fails with the loss, and the count in its `completedCalls`. */
  readonly report: (loss: SessionTerminated) => Effect.Effect<never, SessionTerminated>
}

/** Counts a lease's calls that are not safe to repeat and may have run. One in flight counts until it proves otherwise. */
const ledger = (): Ledger => {
  const settled = Latch.makeUnsafe(true)
  let completed = 0
  let running = 0
  const counted = <A>(call: Call<A>, run: Effect.Effect<A, SessionError>): Effect.Effect<A, SessionError> =>
    Effect.acquireUseRelease(
      Effect.sync(() => running++ === 0 && settled.closeUnsafe()),
      () => run,
      (_, exit) =>
        Effect.sync(() => {
          const error = Exit.findErrorOption(exit)
          if (error._tag === "Some" ? mayHaveRun(error.value) : call.hasBegun) completed++
          if (--running === 0) settled.openUnsafe()
        })
    )
  const report: Ledger["report"] = ({ reason, message, exit }) =>
    Effect.flatMap(running > 0 ? Effect.timeoutOption(settled.await, SIBLING_WAIT) : Effect.void, () =>
      Effect.fail(
        new SessionTerminated({ reason, message, completedCalls: completed + running, ...(exit && { exit }) })
      )
    )
  return {
    around: (call, run) => Effect.catchTag(call.isRepeatable ? run : counted(call, run), "SessionTerminated", report),
    report
  }
}

export const lease = Effect.fnUntraced(function* (
  pool: Pool,
  identity: Identity | undefined
): Effect.fn.Return<Session, SessionError, Scope.Scope> {
  const { settings, timers, telemetry, credentials } = pool
  const { name, totalTimeout } = settings
  const who = credentials.check(identity)
  const connection = yield* hold(pool, who)
  const { key } = connection.accepted
  const released = Latch.makeUnsafe()
  const overdue = `${name}: a lease has been held for ${totalTimeout} ms, and its session cannot be evicted. Close its scope, or use session().`
  yield* Effect.acquireRelease(
    Effect.sync(() => timers.after(totalTimeout, () => telemetry.warn("lease", overdue, totalTimeout))),
    (timer) =>
      Effect.andThen(
        Effect.sync(() => timers.clear(timer)),
        released.open
      )
  )
  const identify = identifier(pool, who)
  const route: Route = {
    identify: (call, refreshed) =>
      Effect.filterOrFail(
        identify(call, refreshed),
        (caller: Caller) => caller.key === key,
        () =>
          identityError(
            name,
            "the provider's headers now mean another session than this lease's. Give a principal, or use ignoreHeaders"
          )
      ),
    replaces: false,
    borrow: (call, use) =>
      released.isOpen()
        ? Effect.fail(
            new PoolClosed({ reason: "closed", message: `${name}: this lease has been released. Take another.` })
          )
        : admitted(connection, call, timers.now(), use)
  }
  const { around, report } = ledger()
  const notifications = pinnedNotifications(connection).pipe(
    Stream.catchTag("SessionTerminated", (loss) => Stream.fromEffect(report(loss))),
    Stream.interruptWhen(released.await)
  )
  return makeSession(pool, { who, route, around, notifications })
})
