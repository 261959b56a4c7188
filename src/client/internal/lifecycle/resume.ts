/** Resumes an identity's stored session, or opens one and stores it. Of two processes that open at once, the loser adopts the winner's. */
import { Clock, Effect, Exit, Scope } from "effect"
import type { Connection } from "../connection/connection.ts"
import type { Retention } from "../retention/retention.ts"
import { recordIdOf } from "../retention/savedSession.ts"
import { type Connect, endUnopened } from "./connect.ts"
import type { OpenSession } from "./fresh.ts"
import type { LateEnds } from "./lateEnds.ts"
import type { RunningLogouts } from "./runningLogouts.ts"

export const makeResumeOrOpen = (parts: {
  readonly retention: Retention
  readonly logouts: RunningLogouts
  readonly lateEnds: LateEnds | undefined
  readonly connect: Connect
  readonly openFresh: OpenSession
  readonly maxLifetime: number | undefined
  readonly onExpired: (connection: Connection) => void
}): OpenSession => {
  const { retention, logouts, lateEnds, connect, openFresh, maxLifetime = Infinity, onExpired } = parts

  /** The map counts a lifetime from the open, but a stored session has used up part of its own. */
  const expireAt = (connection: Connection, deadline: number): void => {
    const waited = Effect.flatMap(Clock.currentTimeMillis, (now) => Effect.sleep(deadline - now))
    if (deadline < Infinity)
      connection.fork(
        "lifetime",
        Effect.map(waited, () => onExpired(connection))
      )
  }

  return Effect.fnUntraced(function* (slot, context) {
    const { caller } = context
    const id = recordIdOf(caller.identity.principal, caller.key)
    yield* logouts.settled(caller.identity.principal, id)
    let saved = yield* retention.load(id)
    const now = yield* Clock.currentTimeMillis
    if (saved && now - saved.openedAt >= maxLifetime) {
      yield* retention.remove(id, saved.sessionId)
      if (!lateEnds?.postpone(caller, saved)) yield* endUnopened(connect, caller, saved)
      saved = undefined
    }
    if (!saved) {
      const scope = yield* Scope.fork(yield* Effect.scope)
      const fresh = yield* Scope.provide(openFresh(slot, context), scope)
      // A session that was closed while it opened must not be offered to anybody.
      if (slot.reason !== undefined || fresh.loss) return fresh
      // One that fell back to HTTP+SSE ends with its stream.
      if (!fresh.channel.terminate) return fresh
      retention.track(fresh, id, now)
      saved = yield* retention.saveFresh(fresh)
      if (!saved) return fresh
      yield* Scope.close(scope, Exit.void)
    }
    const connection = yield* connect(slot, context, { origin: "stored", session: saved })
    retention.track(connection, id, saved.openedAt, saved)
    expireAt(connection, saved.openedAt + maxLifetime)
    return connection
  })
}
