/** Makes a `Connection` with an open transport. Closing its scope closes the session. */
import { Effect, Scope } from "effect"
import type { Generation } from "../../../core/internal/lease/leases.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { ChannelInput, OpenChannel, Resumable } from "../../../transport/internal/channel.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import { Connection, type ConnectionParts, type Handshake, type Origin } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { judged, withinRequestTimeout } from "../connection/handshake.ts"
import type { CloseSession } from "./close.ts"

export type Connected = Effect.Effect<Connection, SessionError, Scope.Scope>

/** A session that the server has already. An attached one has no `handshake`. */
export type ExistingSession = Resumable & { readonly handshake?: Handshake }

export interface Connect {
  /** The handshake is still to come. */
  readonly fresh: (slot: Generation<string>, context: RequestContext, env: ChannelInput["env"]) => Connected
  readonly existing: (
    slot: Generation<string>,
    context: RequestContext,
    origin: Origin,
    session: ExistingSession
  ) => Connected
  /** Ends, on the server, a session that this pool does not have open. */
  readonly endElsewhere: (caller: ResolvedIdentity, session: ExistingSession) => Effect.Effect<void>
}

export const makeConnect = (parts: ConnectionParts, openChannel: OpenChannel, close: CloseSession): Connect => {
  const { connector, requestTimeout } = parts.settings

  const connect = Effect.fnUntraced(function* (
    connection: Connection,
    context: RequestContext,
    input: Pick<ChannelInput, "env" | "resume">
  ): Effect.fn.Return<Connection, SessionError, Scope.Scope> {
    const connected = connection.connect(openChannel, { headers: context.headers, ...input })
    yield* judged(
      connector.kind === "sse" ? withinRequestTimeout(connected, requestTimeout) : connected,
      connection,
      context
    )
    yield* closeWith(yield* Effect.scope, connection)
    return connection
  })

  /** A function of its own, so that the finalizer holds nothing of the caller who opened the session. */
  const closeWith = (scope: Scope.Scope, connection: Connection): Effect.Effect<void> =>
    Scope.addFinalizer(
      scope,
      Effect.suspend(() => close(connection))
    )

  const existing: Connect["existing"] = (slot, context, origin, session) =>
    Effect.tap(
      connect(new Connection(parts, slot, origin, context.caller), context, { env: {}, resume: session }),
      (connection) => Effect.sync(() => connection.agree(session.handshake ?? {}))
    )

  return {
    fresh: (slot, context, env) =>
      Effect.suspend(() =>
        connect(new Connection(parts, slot, "fresh", context.caller), context, { env, resume: undefined })
      ),
    existing,
    endElsewhere: (caller, session) => {
      const slot = { key: caller.key, generation: 0, reason: "closed" } as const
      return Effect.ignore(Effect.scoped(existing(slot, { caller, headers: caller.headers }, "attached", session)))
    }
  }
}
