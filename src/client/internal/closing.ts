/** `close`, `invalidate` and `closeAll`: ending sessions on purpose, open here or not. */
import { Effect, Fiber } from "effect"
import { PoolClosed } from "../../core/Errors.ts"
import type { SessionError, Unavailable } from "../../transport/Failures.ts"
import type { Identity } from "../Identity.ts"
import { ANY_KEY, type Caller, identityError } from "./credentials.ts"
import { type Checked, principalPrefix } from "./identity.ts"
import { endElsewhere, revokeEvictions } from "./lifecycle.ts"
import { idOf, idPrefix, type SavedSession } from "./savedSession.ts"
import type { Pool } from "./shared.ts"

/** Removals of stored records that are under way. An open waits for them, or it would resume what is being closed. */
export class Purges {
  private readonly running = new Map<Fiber.Fiber<unknown, unknown>, string | undefined>()

  /** Shutdown waits for this. */
  readonly finished: Effect.Effect<unknown> = Effect.suspend(() => Fiber.awaitAll([...this.running.keys()]))

  /** Without a prefix, no open waits for the fiber. */
  add<A, E>(fiber: Fiber.Fiber<A, E>, prefix?: string): Fiber.Fiber<A, E> {
    this.running.set(fiber, prefix)
    fiber.addObserver(() => this.running.delete(fiber))
    return fiber
  }

  settled(id: string): Effect.Effect<unknown> {
    return Fiber.awaitAll(
      [...this.running].filter(([, prefix]) => prefix !== undefined && id.startsWith(prefix)).map(([fiber]) => fiber)
    )
  }
}

interface Closing {
  /** Ends when nothing can be resumed any more. */
  readonly forgotten: Effect.Effect<void, Unavailable>
  /** Ends when the server has been told. */
  readonly ended: Effect.Effect<void>
}

/** The work runs in the pool's own fibers, so a caller who is interrupted leaves nothing half closed. */
const purge = (pool: Pool, prefix: string, caller: Caller, openHere: ReadonlySet<string | undefined>): Closing => {
  const { retention, supervisor } = pool
  if (!retention) return { forgotten: Effect.void, ended: Effect.void }
  const taken: Array<SavedSession> = []
  const purging = supervisor.fork(
    "session",
    retention.purge(prefix, (session) => openHere.has(session.sessionId) || taken.push(session))
  )
  pool.purges.add(purging, prefix)
  const ending = Effect.flatMap(Fiber.await(purging), () =>
    Effect.forEach(taken, (session) => endElsewhere(pool, caller, session, session.handshake), { concurrency: 64 })
  )
  return {
    forgotten: Fiber.join(purging),
    ended: Effect.asVoid(Fiber.await(pool.purges.add(supervisor.fork("session", ending))))
  }
}

/** The sessions that match and are open here, and so will be ended by their own close. */
const openSessions = (pool: Pool, matches: (key: string) => boolean): Set<string | undefined> =>
  new Set([...pool.live].filter(({ key, retired }) => matches(key) && !retired).map(({ channel }) => channel.sessionId))

const checked = (pool: Pool, identity: Identity | undefined): Effect.Effect<Checked, SessionError> =>
  Effect.fromResult(pool.credentials.check(identity))

/** After shutdown nothing is open, but stored sessions are out of reach, and a logout must not seem to have worked. */
const reachable = ({ leases, retention, settings }: Pool): Effect.Effect<void, PoolClosed> =>
  leases.isShutdown && retention
    ? Effect.fail(
        new PoolClosed({ reason: "shutdown", message: `${settings.name}: it has shut down. Make a new one.` })
      )
    : Effect.void

export const close = Effect.fnUntraced(function* (
  pool: Pool,
  identity: Identity | undefined,
  reason: "closed" | "invalidated"
): Effect.fn.Return<void, SessionError> {
  const { leases, supervisor } = pool
  const caller = yield* Effect.flatMap(checked(pool, identity), (who) => pool.credentials.identify(who))
  yield* reachable(pool)
  const { key } = caller
  const { principal, sessionId } = caller.who.identity
  const here = leases.peek(key)
  const endingHere = new Set([here?.channel.sessionId, ...revokeEvictions(pool, (each) => each === key)])
  const drained = leases.close(reason, { tag: key })
  const { forgotten, ended } = purge(pool, idOf(principal, key), caller, endingHere)
  const detached =
    sessionId !== undefined && !here && !leases.isShutdown
      ? Fiber.await(
          pool.purges.add(supervisor.fork("session", endElsewhere(pool, caller, { sessionId, cookies: [] }, {})))
        )
      : Effect.void
  if (reason === "closed") yield* Effect.all([drained, ended, detached])
  yield* forgotten
})

export const closeAll = Effect.fnUntraced(function* (
  pool: Pool,
  filter: unknown
): Effect.fn.Return<void, SessionError> {
  const who = yield* checked(pool, filter as Identity | undefined)
  const { principal, ...rest } = who.identity
  if (Object.keys(rest).length > 0) {
    return yield* identityError(pool.settings.name, "closeAll takes only a principal; use close for one session")
  }
  yield* reachable(pool)
  const prefix = principal === undefined ? "" : principalPrefix(principal)
  const matches = (key: string): boolean => key.startsWith(prefix)
  // Stored sessions are ended with what the provider gives now, or else with what worked last for this principal.
  const known = principal === undefined ? undefined : [...pool.live].findLast(({ key }) => matches(key))?.accepted
  const caller = { ...(known ?? pool.credentials.unprovided(who)), key: ANY_KEY }
  const openHere = new Set([...openSessions(pool, matches), ...revokeEvictions(pool, matches)])
  const drained = pool.leases.close("closed", principal === undefined ? undefined : { tag: prefix })
  const { forgotten, ended } = purge(pool, principal === undefined ? "" : idPrefix(principal), caller, openHere)
  yield* Effect.ensuring(
    Effect.andThen(drained, ended),
    Effect.sync(() => pool.credentials.forget(prefix))
  )
  yield* forgotten
})
