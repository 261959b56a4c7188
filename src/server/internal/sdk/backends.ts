/** The backends of a user's factory, which builds an SDK server, of 1.x or 2.x, for each session. */
import { type McpServer, SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server"
import { serveStdio } from "@modelcontextprotocol/server/stdio"
import { Effect, Scope } from "effect"
import { type CallbackResult, runCallback } from "../../../core/internal/callback.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostedServer } from "../../Connection.ts"
import type { HostError } from "../../HostError.ts"
import type { RunTurn } from "../agent/turn.ts"
import type { Backend } from "../backend/backend.ts"
import { closeWithin, runAsPromise } from "../callbacks.ts"
import { fail } from "../failures.ts"
import { unsupported } from "../http/refusal.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { BackendFactory } from "../session/registry.ts"
import type { Settings } from "../settings.ts"
import { makeConnection } from "./connection.ts"
import type { ModernHandler } from "./modernHandler.ts"
import { isSdk2, SdkBackend } from "./sdkBackend.ts"

/** Refuses every POST, in the words that make a client of revision 2026-07-28 fall back to a session. */
const REFUSE_MODERN: Backend = {
  precheck: () => Effect.fail(unsupported(SUPPORTED_PROTOCOL_VERSIONS)),
  answer: () => Effect.never
}

/** A backend whose server hears when the session closes. */
const backendOf = (session: HostedSession, server: HostedServer): Effect.Effect<SdkBackend> => {
  const backend = new SdkBackend(session, server)
  // The SDK aborts its handlers in `onclose`, and runs the user's `onclose`, which may throw.
  const notify = Effect.try(() => backend.onclose?.())
  return Effect.as(Scope.addFinalizer(session.scope, Effect.ignore(notify, { log: "Error" })), backend)
}

export const sdkBackends = (
  { name, server: factory, drainTimeout }: Pick<Settings, "name" | "server" | "drainTimeout">,
  runTurn: RunTurn,
  modern: ModernHandler,
  supervisor: Supervisor
): BackendFactory => {
  /** Logs a fault in the user's server, and tells the client no more than that there was one. */
  const attempt = <A>(step: () => CallbackResult<A>): Effect.Effect<A, HostError> =>
    Effect.catchCause(runCallback(step), (cause) => {
      const message = `${name}: the server factory failed, or its server could not connect. It must return a new McpServer each time.`
      return Effect.andThen(Effect.logError(message, cause), fail("server"))
    })

  const build = (session: HostedSession): Effect.Effect<HostedServer, HostError, Scope.Scope> =>
    Effect.tap(
      attempt(() => factory(makeConnection(session, runTurn, supervisor))),
      (server) => Effect.addFinalizer(() => closeWithin(server, drainTimeout))
    )

  const legacyHttp: BackendFactory["legacyHttp"] = Effect.fnUntraced(function* (session) {
    const server = yield* build(session)
    const backend = yield* backendOf(session, server)
    yield* attempt(() => server.connect(backend as never))
    return backend
  })

  const overTransport: BackendFactory["transport"] = Effect.fnUntraced(function* (session, wire) {
    const buildAnother = Scope.provide(build(session), yield* Effect.scope)
    let unused: HostedServer | undefined = yield* build(session)
    const transport = Object.assign(yield* backendOf(session, unused), {
      setProtocolVersion: (version: string) => wire.setProtocolVersion?.(version)
    })
    // The SDK closes a server that has only answered `server/discover` if a handshake follows, and asks for another.
    const nextServer = async ({ era }: { readonly era: string }): Promise<McpServer> => {
      const server = unused ?? (await runAsPromise(supervisor, buildAnother))
      unused = server
      if (era === "modern" && !isSdk2(server)) throw new Error("A server of SDK 1.x cannot serve this revision.")
      unused = undefined
      return server as McpServer
    }
    const { onerror } = wire
    wire.onerror = (error) => {
      onerror?.(error)
      transport.onerror?.(error)
    }
    serveStdio(nextServer, { transport })
    return transport
  })

  return {
    legacyHttp,
    modernHttp: (session, http, post) =>
      Effect.map(build(session), (server) =>
        isSdk2(server) ? modern.backendOf(server, http, post.body) : REFUSE_MODERN
      ),
    transport: overTransport
  }
}
