/** The backends of a user's factory, which builds an SDK server, of 1.x or 2.x, for each session. */
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server"
import { serveStdio } from "@modelcontextprotocol/server/stdio"
import { Effect, Scope } from "effect"
import { type CallbackResult, runCallback } from "../../../core/internal/callback.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostedServer } from "../../Connection.ts"
import type { HostError } from "../../HostError.ts"
import type { RunTurn } from "../agent/runTurn.ts"
import type { Backend } from "../backend/backend.ts"
import { closeWithin, runAsPromise } from "../callbacks.ts"
import { fail } from "../failures.ts"
import { unsupported } from "../http/refusal.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { BackendFactory } from "../session/registry.ts"
import type { Settings } from "../settings.ts"
import { makeConnection } from "./connection.ts"
import type { ModernHandler } from "./modernHandler.ts"
import { SdkBackend } from "./sdkBackend.ts"
import { asOwnCopy, isSdk2, type SdkServer } from "./sdkCopies.ts"
import { makeAdmitSubscription } from "./subscriptions.ts"
import { makeAdoptTasks } from "./tasks.ts"

/** How long the factory may take to give a server, and that server to connect. */
const START_TIMEOUT = 30_000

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

/** Closes the server that an abandoned factory may yet give. */
const closeWhenMade = (made: HostedServer | PromiseLike<HostedServer> | undefined): void =>
  void Promise.resolve(made)
    .then((server) => server?.close())
    .catch(() => {})

/** The latest close of each server, since it was last given to a session. */
const closes = new WeakMap<HostedServer, Promise<void> | undefined>()

/** Closes the server, unless that has begun: the SDK closes one itself after a subscription, or a refusal. */
const closingOnce = (server: HostedServer): Pick<HostedServer, "close"> => {
  // A factory may give one server again and again.
  if (!closes.has(server)) {
    const close = server.close.bind(server)
    server.close = () => closes.set(server, close()).get(server) as Promise<void>
  }
  closes.set(server, undefined)
  return { close: () => closes.get(server) ?? server.close() }
}

export const sdkBackends = (
  settings: Pick<Settings, "name" | "server" | "drainTimeout" | "idleTimeToLive" | "maxSubscriptions">,
  runTurn: RunTurn,
  modern: ModernHandler,
  supervisor: Supervisor
): BackendFactory => {
  const { name, server: factory, drainTimeout, maxSubscriptions } = settings
  const admitSubscription = makeAdmitSubscription(settings, supervisor)
  const adoptTasks = makeAdoptTasks(settings.idleTimeToLive, supervisor)

  /** Logs a fault in the user's server, and tells the client no more than that there was one. */
  const attempt = <A>(step: () => CallbackResult<A>): Effect.Effect<A, HostError> =>
    runCallback(step).pipe(
      Effect.catchCause((cause) => {
        const message = `${name}: the server factory failed, or its server could not connect. It must return a new McpServer each time.`
        return Effect.andThen(Effect.logError(message, cause), fail("server"))
      }),
      Effect.timeoutOrElse({
        duration: START_TIMEOUT,
        orElse: () => {
          const message = `${name}: the server factory, or its server's connect, did not finish within ${START_TIMEOUT} ms. Move slow work into conversations.create.`
          return Effect.andThen(Effect.logError(message), fail("server"))
        }
      })
    )

  const build = Effect.fnUntraced(function* (session: HostedSession) {
    let made: ReturnType<typeof factory> | undefined
    const make = attempt(() => {
      made = factory(makeConnection(session, runTurn, supervisor))
      return made
    })
    const server = yield* Effect.onError(make, () => Effect.sync(() => closeWhenMade(made)))
    const closeable = yield* attempt(() => closingOnce(server))
    yield* Effect.addFinalizer(() => closeWithin(closeable, drainTimeout))
    return server
  })

  /** Readies a server for the SDK's own entry points, through which it may come to speak revision 2026-07-28. */
  const prepare = (server: SdkServer, session: HostedSession): SdkServer => {
    adoptTasks(server, session)
    return asOwnCopy(server)
  }

  const legacyHttp: BackendFactory["legacyHttp"] = Effect.fnUntraced(function* (session) {
    const server = yield* build(session)
    const backend = yield* backendOf(session, server)
    yield* attempt(() => server.connect(backend as never))
    // The extension serves any request that declares it in `_meta`, whatever the revision.
    if (isSdk2(server)) adoptTasks(server, session)
    return backend
  })

  const overTransport: BackendFactory["transport"] = Effect.fnUntraced(function* (session, wire) {
    const buildAnother = Scope.provide(build(session), yield* Effect.scope)
    let unused: HostedServer | undefined = yield* build(session)
    const transport = Object.assign(yield* backendOf(session, unused), {
      setProtocolVersion: (version: string) => wire.setProtocolVersion?.(version)
    })
    // The SDK closes a server that has only answered `server/discover` if a handshake follows, and asks for another.
    const nextServer = async ({ era }: { readonly era: string }): Promise<SdkServer> => {
      const server = unused ?? (await runAsPromise(supervisor, buildAnother))
      unused = server
      if (era === "modern" && !isSdk2(server)) throw new Error("A server of SDK 1.x cannot serve this revision.")
      unused = undefined
      return isSdk2(server) ? prepare(server, session) : (server as SdkServer)
    }
    const { onerror } = wire
    wire.onerror = (error) => {
      onerror?.(error)
      transport.onerror?.(error)
    }
    serveStdio(nextServer, { transport, maxSubscriptions })
    return transport
  })

  const modernHttp: BackendFactory["modernHttp"] = (session, http, post) =>
    Effect.map(build(session), (server) =>
      isSdk2(server)
        ? modern.backendOf(prepare(server, session), http, post.body, () => admitSubscription(session.principal))
        : REFUSE_MODERN
    )

  return { legacyHttp, modernHttp, transport: overTransport }
}
