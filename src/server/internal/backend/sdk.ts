/** The backends of a user's factory, which builds an SDK server, of 1.x or 2.x, for each session. */
import { McpServer, type MessageExtraInfo, Server, SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server"
import { serveStdio } from "@modelcontextprotocol/server/stdio"
import { Effect, Scope } from "effect"
import { type CallbackResult, runCallback } from "../../../core/internal/callback.ts"
import type { HostedServer } from "../../Connection.ts"
import type { HostError } from "../../HostError.ts"
import { closeWithin } from "../callbacks.ts"
import { fail } from "../failures.ts"
import { unsupported } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import { connectionOf, type HandlerContext, runAsPromise } from "../session/connection.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { Settings } from "../settings.ts"
import type { Backend } from "./backend.ts"
import type { BackendFactory } from "./factory.ts"
import { isRequest } from "./messages.ts"
import type { ModernHandler } from "./modernHandler.ts"
import { checkScopes } from "./scopes.ts"
import { SdkTransport } from "./sdkTransport.ts"
import { ServerIds } from "./serverIds.ts"

/** Only such a server can speak revision 2026-07-28. */
const isSdk2 = (server: HostedServer): server is McpServer | Server =>
  server instanceof McpServer || server instanceof Server

/** Refuses every POST, in the words that make a client of revision 2026-07-28 fall back to a session. */
const FALL_BACK: Backend = {
  precheck: () => Effect.fail(unsupported(SUPPORTED_PROTOCOL_VERSIONS)),
  answer: () => Effect.never
}

/** What the server's handlers are told of the HTTP request. */
const extraOf = (server: HostedServer, http: RoundTrip | undefined): MessageExtraInfo | undefined => {
  if (!http) return undefined
  const { authInfo } = http.mount
  const request = http.request()
  if (isSdk2(server)) return authInfo ? { request, authInfo } : { request }
  return { request, authInfo, requestInfo: { headers: http.headers, url: new URL(request.url) } } as MessageExtraInfo
}

/** A transport that closes with the session, and ends the session on every replica if the server closes it. */
const transportOf = Effect.fnUntraced(function* (session: HostedSession, send: SdkTransport["sendToClient"]) {
  const transport = new SdkTransport(send, () => session.abandon())
  // The SDK aborts its handlers in `onclose`, and runs the user's `onclose`, which may throw.
  const notify = Effect.try(() => transport.onclose?.())
  yield* Scope.addFinalizer(session.scope, Effect.ignore(notify, { log: "Error" }))
  return transport
})

export const sdkBackends = (
  { name, server: factory, drainTimeout }: Pick<Settings, "name" | "server" | "drainTimeout">,
  contextOf: (session: HostedSession) => HandlerContext,
  modern: ModernHandler
): BackendFactory => {
  /** Logs a fault in the user's server, and tells the client no more than that there was one. */
  const attempt = <A>(step: () => CallbackResult<A>): Effect.Effect<A, HostError> =>
    Effect.catchCause(runCallback(step), (cause) => {
      const message = `${name}: the server factory failed, or its server could not connect. It must return a new McpServer each time.`
      return Effect.andThen(Effect.logError(message, cause), fail("server"))
    })

  const build = (session: HostedSession): Effect.Effect<HostedServer, HostError, Scope.Scope> =>
    Effect.tap(
      attempt(() => factory(connectionOf(contextOf(session)))),
      (server) => Effect.addFinalizer(() => closeWithin(server, drainTimeout))
    )

  const legacyHttp: BackendFactory["legacyHttp"] = Effect.fnUntraced(function* (session) {
    const server = yield* build(session)
    const ids = new ServerIds()
    const transport = yield* transportOf(session, (message, id) => session.requests.send(ids.outbound(message), id))
    const { record } = session.owner
    if (record.kind === "session") transport.sessionId = record.id
    yield* attempt(() => server.connect(transport as never))
    const { revisions, scopeResolver: resolve } = transport
    return {
      revisions,
      precheck: ({ mount }, messages) =>
        resolve
          ? Effect.forEach(messages.filter(isRequest), (request) => checkScopes(resolve, request, mount.authInfo))
          : Effect.void,
      answer: ({ message, http }) => transport.request(message, extraOf(server, http)),
      accept: (message, http) => {
        const inbound = ids.inbound(message)
        if (inbound) transport.onmessage?.(inbound, extraOf(server, http))
      }
    }
  })

  const stream: BackendFactory["stream"] = Effect.fnUntraced(function* (session, wire) {
    const { requests } = session
    const buildAnother = Scope.provide(build(session), yield* Effect.scope)
    let unused: HostedServer | undefined = yield* build(session)
    // The SDK closes a server that has only answered `server/discover` if a handshake follows, and asks for another.
    const nextServer = async ({ era }: { readonly era: string }): Promise<McpServer> => {
      const server = unused ?? (await runAsPromise(contextOf(session).supervisor, buildAnother))
      unused = server
      if (era === "modern" && !isSdk2(server)) throw new Error("A server of SDK 1.x cannot serve this revision.")
      unused = undefined
      return server as McpServer
    }
    // The wire stays open after a request has ended, so what relates to that request is still sent.
    const transport = yield* transportOf(session, (message, id) => requests.send(message, requests.get(id) && id))
    transport.setProtocolVersion = (version) => wire.setProtocolVersion?.(version)
    const { onerror } = wire
    wire.onerror = (error) => {
      onerror?.(error)
      transport.onerror?.(error)
    }
    serveStdio(nextServer, { transport })
    return { answer: ({ message }) => transport.request(message), accept: (message) => transport.onmessage?.(message) }
  })

  return {
    legacyHttp,
    modernHttp: (session, http, post) =>
      Effect.map(build(session), (server) => (isSdk2(server) ? modern.serveSdk(server, http, post) : FALL_BACK)),
    stream
  }
}
