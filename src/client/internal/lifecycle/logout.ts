/** `close`, `invalidate` and `closeAll`: ending sessions on purpose, open here or not. */
import { Effect, Fiber } from "effect"
import type { PoolClosed } from "../../../core/Errors.ts"
import type { Leases, Selection } from "../../../core/internal/lease/leases.ts"
import { closedError } from "../../../core/internal/lease/refusals.ts"
import type { SessionError, Unavailable } from "../../../transport/Failures.ts"
import type { Identity } from "../../Identity.ts"
import type { PoolService } from "../../PoolService.ts"
import { ANY_KEY, checkIdentity, identityError, principalPrefix, type ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { Connection } from "../connection/connection.ts"
import type { Retention } from "../retention/retention.ts"
import { recordIdOf, recordPrefixOf, type SavedSession } from "../retention/savedSession.ts"
import { type Connect, endUnopened } from "./connect.ts"
import type { LateEnds } from "./lateEnds.ts"
import type { RunningLogouts } from "./runningLogouts.ts"

interface Closing {
  /** Ends when the open sessions have drained, and the server has been told of all. */
  readonly ended: Effect.Effect<unknown>
  /** Ends when nothing can be resumed any more. */
  readonly forgotten: Effect.Effect<void, Unavailable>
}

export type Logout = Pick<PoolService, "close" | "invalidate" | "closeAll">

interface LogoutParts extends Basics<"settings" | "supervisor" | "accounts" | "credentials"> {
  readonly map: Leases<string, Connection, SessionError>
  readonly retention: Retention | undefined
  readonly logouts: RunningLogouts
  readonly lateEnds: LateEnds | undefined
  readonly connect: Connect
}

export const makeLogout = (parts: LogoutParts): Logout => {
  const { settings, supervisor, credentials, accounts, map, retention, logouts, lateEnds, connect } = parts

  /** The work runs in the pool's own fibers, so a caller who is interrupted leaves nothing half closed. */
  const inBackground = <A, E>(work: Effect.Effect<A, E>, recordPrefix?: string): Fiber.Fiber<A, E> =>
    logouts.add(supervisor.fork("logout", work), recordPrefix)

  const begin = (
    reason: "closed" | "invalidated",
    selection: Selection | undefined,
    recordPrefix: string,
    caller: ResolvedIdentity
  ): Closing => {
    // Open sessions are ended by their own close. They are marked first, since one being evicted could write its record
    // after the purge.
    const endingHere = new Set(
      map.find(selection).flatMap((open) => (retention?.markEnded(open) ? [open.channel.sessionId] : []))
    )
    const drained = map.close(reason, selection)
    if (!retention) return { ended: drained, forgotten: Effect.void }
    const taken: Array<SavedSession> = []
    const onTaken = (session: SavedSession): unknown => endingHere.has(session.sessionId) || taken.push(session)
    const endTaken = (): Effect.Effect<unknown> =>
      Effect.forEach(taken, (session) => endUnopened(connect, caller, session), { concurrency: 64 })
    const purging = inBackground(retention.purge(recordPrefix, onTaken), recordPrefix)
    const ending = inBackground(Effect.flatMap(Fiber.await(purging), endTaken))
    // A session that is draining now may leave its end to `lateEnds`, so this comes after the drain.
    const endingLate = lateEnds ? [inBackground(Effect.andThen(drained, lateEnds.endNow(recordPrefix)))] : []
    return { ended: Effect.andThen(drained, Fiber.awaitAll([ending, ...endingLate])), forgotten: Fiber.join(purging) }
  }

  /** After shutdown nothing is open, but stored sessions are out of reach, and a logout must not seem to have worked. */
  const outOfReach = (): PoolClosed => closedError(settings.name, "shutdown")

  const closeOne = Effect.fnUntraced(function* (identity: Identity | undefined, reason: "closed" | "invalidated") {
    const caller = yield* credentials.resolve(yield* Effect.fromResult(checkIdentity(settings, identity)))
    if (map.isShutdown && retention) return yield* outOfReach()
    const { principal, sessionId } = caller.identity
    const isUnopenedAttachment = sessionId !== undefined && !map.peek(caller.key) && !map.isShutdown
    const { ended, forgotten } = begin(reason, { tag: caller.key }, recordIdOf(principal, caller.key), caller)
    const detached = isUnopenedAttachment
      ? Fiber.await(inBackground(endUnopened(connect, caller, { sessionId, cookies: [] })))
      : Effect.void
    if (reason === "closed") yield* Effect.andThen(ended, detached)
    yield* forgotten
  })

  const closeAll: Logout["closeAll"] = Effect.fnUntraced(function* (filter) {
    const checked = yield* Effect.fromResult(checkIdentity(settings, filter))
    const { principal, ...rest } = checked.identity
    if (Object.keys(rest).length > 0)
      return yield* identityError(settings.name, "closeAll takes only a principal; use close for one session")
    if (map.isShutdown && retention) return yield* outOfReach()
    const selection = principal === undefined ? undefined : { tag: principalPrefix(principal) }
    // Stored sessions are ended with what the provider gives now, or else with what worked last for this principal.
    const lastKnown = selection && map.find(selection).at(-1)?.backgroundContext.caller
    const caller = { ...(lastKnown ?? credentials.withoutProvider(checked)), key: ANY_KEY }
    const { ended, forgotten } = begin(
      "closed",
      selection,
      principal === undefined ? "" : recordPrefixOf(principal),
      caller
    )
    yield* ended.pipe(Effect.ensuring(Effect.sync(() => accounts.forget(principal))))
    yield* forgotten
  })

  return {
    close: (identity) => closeOne(identity, "closed"),
    invalidate: (identity) => closeOne(identity, "invalidated"),
    closeAll
  }
}
