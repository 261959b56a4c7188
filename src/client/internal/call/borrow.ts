/** The second step of a call: a session to send it on. */

import { Effect, Scope } from "effect"
import { PoolClosed } from "../../../core/Errors.ts"
import { always } from "../../../core/internal/always.ts"
import type { Leases, Open } from "../../../core/internal/lease/leases.ts"
import { CREDENTIALS, type HeaderMap } from "../../../protocol/headers.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import { unpooledKey } from "../auth/identity.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import type { OpenSession } from "../lifecycle/fresh.ts"
import type { Settings } from "../settings.ts"
import type { Call, HandleSource } from "./model.ts"
import { errorIfSealed } from "./tally.ts"

type Use<A> = (connection: Connection) => Effect.Effect<A, SessionError>

export type Borrow = <A>(call: Call, context: RequestContext, use: Use<A>) => Effect.Effect<A, SessionError>

/**
 * The headers of each open that was refused. Callers share an open, so one whose credentials differ tries again with
 * its own.
 */
const refusedWith = new WeakMap<SessionError, HeaderMap>()

export const makeBorrow = (
  { name, pooling }: Settings,
  sessions: Leases<string, Connection, SessionError>,
  openSession: OpenSession
): Borrow => {
  /** The session outlives the call, so its open is given neither the call's services nor its `onProgress`. */
  const opener =
    ({ caller, headers, meta, handlers, peer }: RequestContext): Open<string, Connection, SessionError> =>
    (slot) =>
      Effect.tapErrorTag(openSession(slot, { caller, headers, meta, handlers, peer }), "Unauthorized", (error) =>
        Effect.sync(() => refusedWith.set(error, caller.headers))
      )

  const fromPool = <A>(source: HandleSource, context: RequestContext, use: Use<A>): Effect.Effect<A, SessionError> => {
    const { caller } = context
    const key = pooling ? caller.key : unpooledKey(caller.key)
    const borrowed: Use<A> = (connection) => {
      // Without pooling, a session is retired at once, and so ends when its one borrower leaves.
      if (!pooling) sessions.invalidate(key, connection.slot.generation, "released")
      return use(connection)
    }
    const used = source.scope
      ? Effect.flatMap(Scope.provide(sessions.get(key, opener(context)), source.scope), ({ value }) => borrowed(value))
      : sessions.use(key, opener(context), borrowed)
    const wasNotForUs = (error: SessionError): boolean => {
      const theirs = refusedWith.get(error)
      return theirs !== undefined && [...CREDENTIALS].some((name) => theirs[name] !== caller.headers[name])
    }
    return Effect.catchIf(used, wasNotForUs, () => fromPool(source, context, use))
  }

  /** A lease's calls borrow nothing, and still count as uses of its session. */
  const onLease = <A>(connection: Connection, use: Use<A>): Effect.Effect<A, SessionError> => {
    sessions.touch(connection.slot)
    return always(use(connection), () => sessions.touch(connection.slot))
  }

  return ({ source, workflows }, context, use) => {
    const refusal = errorIfSealed(name, workflows) ?? source.refusal?.()
    if (refusal) return Effect.fail(refusal)
    if (source._tag === "Handle") return fromPool(source, context, use)
    if (source._tag === "Hook") return use(source.connection)
    if (!source.released.isOpen()) return onLease(source.connection, use)
    const message = `${name}: this lease has been released. Take another.`
    return Effect.fail(new PoolClosed({ reason: "closed", message }))
  }
}
