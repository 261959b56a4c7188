/** The three kinds of `Session`: a handle that borrows for each call, a lease, and the one that hooks get. */
import { Effect, Latch, Result, Scope } from "effect"
import type { RequestError, SessionError } from "../../../transport/Failures.ts"
import type { Identity } from "../../Identity.ts"
import type { Session } from "../../Session.ts"
import { checkIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import type { RunCall } from "../call/call.ts"
import type { HandleSource, HookSource, LeaseSource, Refusal, Run, Source } from "../call/model.ts"
import { reportLoss, Tally } from "../call/tally.ts"
import type { Connection } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { type Calls, failingCalls, makeSession } from "./methods.ts"
import { changesOf, type Follow, notificationsOf, type Pinned, type Read } from "./streams.ts"

export interface SessionKinds {
  readonly handle: (identity?: Identity, refusal?: Refusal) => Calls
  /** `options` are those of a call, for the wait until it holds a session. */
  readonly lease: (
    identity?: Identity,
    refusal?: Refusal,
    options?: unknown
  ) => Effect.Effect<Calls, SessionError, Scope.Scope>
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
  const { name, totalTimeout, pooling, onLost } = settings

  const runOn =
    (source: Source): Run =>
    (operation, options) =>
      runCall(source, operation, options)

  const callsOf = (source: Source, follow: Follow): Calls => ({
    run: runOn(source),
    notifications: notificationsOf(follow),
    subscribe: (uri) => changesOf(follow, uri)
  })

  const sourceOf = (given: Identity | undefined, refusal?: Refusal): Result.Result<HandleSource, RequestError> =>
    Result.map(checkIdentity(settings, given), (identity) => ({
      _tag: "Handle",
      identity,
      resolve: credentials.resolve(identity),
      refusal
    }))

  /** Holds the identity's session until the scope closes. */
  const hold = Effect.fnUntraced(function* (handle: HandleSource, options?: unknown) {
    const scope = yield* Effect.scope
    const connection = yield* runCall<Connection>({ ...handle, scope }, { kind: "hold", method: "" }, options)
    const released = Latch.makeUnsafe()
    yield* Scope.addFinalizer(scope, released.open)
    const { key } = connection.backgroundContext.caller
    return { ...handle, _tag: "Lease", connection, key, scope, released, tally: new Tally() } satisfies LeaseSource
  })

  /** Reads until `isOver`. The loss of the session under one of the reader's own calls ends it in the same way. */
  const readUntil = (read: Read, pinned: Pinned, isOver: () => boolean): Effect.Effect<void, SessionError> =>
    Effect.raceFirst(pinned.connection.until(isOver), Effect.scoped(read(pinned))).pipe(
      Effect.catchIf(isOver, () => Effect.void)
    )

  /**
   * A stream runs in a scope of its own, whose tally has none of its reader's calls. So only a lease's loss is given a
   * scope.
   */
  const failIfLost = (connection: Connection, lease?: LeaseSource): Effect.Effect<void, SessionError> => {
    if (!connection.loss) return Effect.void
    dropLost(connection)
    return reportLoss(connection.loss, lease ? [lease.scope] : [], lease?.tally)
  }

  /** The one session of a lease or a hook. Its streams end when it closes, and fail when it is lost. */
  const followOne =
    (source: LeaseSource | HookSource): Follow =>
    (read) => {
      const { connection } = source
      const lease = source._tag === "Lease" ? source : undefined
      const isOver = (): boolean => connection.isClosed || connection.loss !== undefined
      const reading = readUntil(read, { connection, run: runOn(source), isSuccessor: false }, isOver)
      const reported = Effect.flatMap(reading, () => failIfLost(connection, lease))
      return lease ? Effect.raceFirst(reported, lease.released.await) : reported
    }

  /** An identity's sessions, one after the other. Its streams end at `close` or shutdown. */
  const followAll =
    (handle: HandleSource): Follow =>
    (read) => {
      let sessions = 0
      const readNext = Effect.gen(function* () {
        const source = yield* Effect.catchTag(hold(handle), "SessionTerminated", (loss) => reportLoss(loss, []))
        const { connection } = source
        // Without pooling, a session is retired as "released" from its start.
        const isOver = (): boolean =>
          connection.isClosed ||
          (connection.closeReason !== undefined && (pooling || connection.closeReason !== "released"))
        yield* readUntil(read, { connection, run: runOn(source), isSuccessor: sessions++ > 0 }, isOver)
        if (onLost === "fail" || connection.origin === "attached") yield* failIfLost(connection)
        return connection.closeReason
      })
      return Effect.scoped(readNext).pipe(
        Effect.repeat({ until: (reason) => reason === "closed" || reason === "shutdown" }),
        Effect.catchTag("PoolClosed", () => Effect.void)
      )
    }

  const overdue = `${name}: a lease has been held for ${totalTimeout} ms, and its session cannot be evicted. Close its scope, or use session().`

  return {
    handle: (identity, refusal) =>
      Result.match(sourceOf(identity, refusal), {
        onFailure: failingCalls,
        onSuccess: (source) => callsOf(source, followAll(source))
      }),
    lease: Effect.fnUntraced(function* (identity, refusal, options) {
      const source = yield* hold(yield* Effect.fromResult(sourceOf(identity, refusal)), options)
      yield* Effect.acquireRelease(
        Effect.sync(() => timers.after(totalTimeout, () => warn("lease", overdue, { gap: totalTimeout }))),
        (timer) => Effect.sync(() => timers.clear(timer))
      )
      return callsOf(source, followOne(source))
    }),
    forHook: (connection, trigger) => {
      const source: HookSource = { _tag: "Hook", identity: trigger.caller, connection, trigger }
      return makeSession(name, callsOf(source, followOne(source)))
    }
  }
}
