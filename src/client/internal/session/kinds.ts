/** The three kinds of `Session`: a handle that borrows for each call, a lease, and the one that hooks get. */
import { Effect, Latch, Result, type Scope, Stream } from "effect"
import type { RequestError, SessionError } from "../../../transport/Failures.ts"
import type { Identity } from "../../Identity.ts"
import type { Session } from "../../Session.ts"
import { checkIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { RunCall } from "../call/call.ts"
import type { HandleSource, LeaseSource, Source } from "../call/model.ts"
import { reportLoss, Tally } from "../call/tally.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { makeSession } from "./methods.ts"
import { type FailIfLost, notificationsOfIdentity, notificationsOfSession } from "./notifications.ts"

export interface SessionKinds {
  readonly handle: (identity?: Identity) => Session
  readonly lease: (identity?: Identity) => Effect.Effect<Session, SessionError, Scope.Scope>
  readonly forHook: (connection: Connection, trigger: RequestContext) => Session
}

interface KindsParts extends Basics<"settings" | "timers" | "warn" | "credentials"> {
  readonly runCall: RunCall
  readonly dropLost: (connection: Connection) => void
}

export const makeSessionKinds = ({
  settings,
  timers,
  warn,
  credentials,
  runCall,
  dropLost
}: KindsParts): SessionKinds => {
  const { name, totalTimeout } = settings

  const sessionOf = (source: Source, notifications: Session["notifications"]): Session =>
    makeSession(name, (operation, options) => runCall(source, operation, options), notifications)

  const sourceOf = (given: Identity | undefined): Result.Result<HandleSource, RequestError> =>
    Result.map(checkIdentity(settings, given), (identity) => ({
      _tag: "Handle",
      identity,
      resolve: credentials.resolve(identity)
    }))

  /** Holds the identity's session until the scope closes. */
  const hold = (source: HandleSource): Effect.Effect<Connection, SessionError, Scope.Scope> =>
    Effect.flatMap(Effect.scope, (scope) => runCall({ ...source, scope }, { kind: "hold", method: "" }))

  /** A stream's scope is its own, and says nothing of what its reader has run. */
  const holdForStream = (source: HandleSource): Effect.Effect<Connection, SessionError, Scope.Scope> =>
    Effect.catchTag(hold(source), "SessionTerminated", (loss) => reportLoss(loss, []))

  const failIfLost =
    (lease?: LeaseSource): FailIfLost =>
    (connection) => {
      if (!connection.loss) return Effect.void
      dropLost(connection)
      return reportLoss(connection.loss, lease ? [lease.scope] : [], lease?.tally)
    }

  const overdue = `${name}: a lease has been held for ${totalTimeout} ms, and its session cannot be evicted. Close its scope, or use session().`

  return {
    handle: (identity) =>
      Result.match(sourceOf(identity), {
        onFailure: (error) => makeSession(name, () => Effect.fail(error), Stream.fail(error)),
        onSuccess: (source) => sessionOf(source, notificationsOfIdentity(settings, holdForStream(source), failIfLost()))
      }),
    lease: Effect.fnUntraced(function* (identity) {
      const handle = yield* Effect.fromResult(sourceOf(identity))
      const connection = yield* hold(handle)
      const scope = yield* Effect.scope
      const released = Latch.makeUnsafe()
      yield* Effect.acquireRelease(
        Effect.sync(() => timers.after(totalTimeout, () => warn("lease", overdue, { gap: totalTimeout }))),
        (timer) => Effect.map(released.open, () => timers.clear(timer))
      )
      const { key } = connection.backgroundContext.caller
      const source: LeaseSource = { ...handle, _tag: "Lease", connection, key, scope, released, tally: new Tally() }
      const notifications = notificationsOfSession(connection, failIfLost(source))
      return sessionOf(source, Stream.interruptWhen(notifications, released.await))
    }),
    forHook: (connection, trigger) => {
      const source: Source = { _tag: "Hook", identity: trigger.caller, connection, trigger }
      return sessionOf(source, notificationsOfSession(connection, failIfLost()))
    }
  }
}
