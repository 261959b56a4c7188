/** Makes a `Connection` with an open transport. Closing its scope closes the session. */

import { Context, Effect, Scope } from "effect"
import type { Generation } from "../../../core/internal/lease/leases.ts"
import type { SessionError } from "../../../transport/Failures.ts"
import type { ChannelInput, OpenChannel, Resumable } from "../../../transport/internal/channel.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import { OnConnect } from "../call/relaying.ts"
import { Connection, type ConnectionParts } from "../connection/connection.ts"
import type { RequestContext } from "../connection/context.ts"
import { judged, withinSilenceLimit } from "../connection/faults.ts"
import type { Handshake } from "../connection/handshakeAnswers.ts"
import { addListener } from "../listening/listener.ts"
import type { ListeningParts } from "../listening/stream.ts"
import type { CloseSession } from "./close.ts"

export type Connected = Effect.Effect<Connection, SessionError, Scope.Scope>

/** A session that the server has already. An attached one has no `handshake`. */
type ExistingSession = Resumable & { readonly handshake?: Handshake }

/** A fresh session's handshake is still to come. */
type Start =
  | { readonly origin: "fresh"; readonly env: ChannelInput["env"]; readonly session?: undefined }
  | { readonly origin: "stored" | "attached"; readonly env?: undefined; readonly session: ExistingSession }

export type Connect = (slot: Generation<string>, context: RequestContext, start: Start) => Connected

export const makeConnect = (
  parts: ConnectionParts & ListeningParts,
  openChannel: OpenChannel,
  close: CloseSession
): Connect => {
  const { connector, openTimeout } = parts.settings
  const onConnect = Context.get(parts.supervisor.context, OnConnect)

  /** A function of its own, so that the finalizer holds nothing of the caller who opened the session. */
  const closeLater = (connection: Connection): Effect.Effect<void> => Effect.suspend(() => close(connection))

  return Effect.fnUntraced(function* (slot, context, { origin, env = {}, session }) {
    const connection = new Connection(parts, slot, origin, context.caller)
    addListener(parts, connection)
    onConnect?.(connection, context.peer)
    const connected = connection.connect(openChannel, { headers: context.headers, env, resume: session })
    const limited = connector.kind === "sse" ? withinSilenceLimit(connected, openTimeout) : connected
    yield* judged(limited, connection, context)
    if (session) connection.agree(session.handshake ?? {})
    yield* Scope.addFinalizer(yield* Effect.scope, closeLater(connection))
    return connection
  })
}

/** Ends, on the server, a session that this pool does not have open. */
export const endUnopened = (
  connect: Connect,
  caller: ResolvedIdentity,
  session: ExistingSession
): Effect.Effect<void> => {
  const slot = { key: caller.key, generation: 0, reason: "closed" } as const
  return Effect.ignore(
    Effect.scoped(connect(slot, { caller, headers: caller.headers }, { origin: "attached", session }))
  )
}
