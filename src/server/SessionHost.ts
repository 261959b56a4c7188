import type { IncomingMessage, ServerResponse } from "node:http"
import type { AuthInfo, ServerNotifier, Transport } from "@modelcontextprotocol/server"
import { Context, type Duration, Effect, Layer, Option, Predicate, Result, Scope, type Stream } from "effect"
import * as HttpEffect from "effect/http/HttpEffect"
import * as HttpRouter from "effect/http/HttpRouter"
import type { InvalidConfig } from "../core/Errors.ts"
import * as Opt from "../core/internal/options.ts"
import { inOrderedScope } from "../core/internal/orderedScope.ts"
import { Timers } from "../core/internal/timers.ts"
import type * as Reaper from "../core/Reaper.ts"
import { SessionStore } from "../core/SessionStore.ts"
import type { ServerFactory } from "./Connection.ts"
import type { Conversations } from "./Conversations.ts"
import type { HostEvent, HostSession, HostStats } from "./Events.ts"
import type { HostError } from "./HostError.ts"
import { agentBackends } from "./internal/agent/backends.ts"
import { agents } from "./internal/agent/factories.ts"
import { makeRunTurn } from "./internal/agent/runTurn.ts"
import { makeHostParts } from "./internal/hostParts.ts"
import { listen } from "./internal/http/httpServer.ts"
import { NodeRoundTrip } from "./internal/http/nodeRoundTrip.ts"
import { makeRouter } from "./internal/http/router.ts"
import { makeFindSession } from "./internal/http/sessionFinder.ts"
import { WebRoundTrip } from "./internal/http/webRoundTrip.ts"
import { makeReplay } from "./internal/replay/replay.ts"
import { sdkBackends } from "./internal/sdk/backends.ts"
import { makeModernHandler } from "./internal/sdk/modernHandler.ts"
import { makeConnect } from "./internal/session/connect.ts"
import { makeSessionRegistry } from "./internal/session/registry.ts"
import { readSettings, requireOwners, SUBJECT } from "./internal/settings.ts"
import { toolkitBackends } from "./internal/toolkit/backends.ts"
import { catalogs } from "./internal/toolkit/catalog.ts"
import { makePlayTurn } from "./internal/turn/play.ts"

/**
 * Serves MCP, in both protocol eras, and deletes what each connection leaves behind. It keeps its records in the
 * `SessionStore` in context, or else in memory.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { AgentServer, SessionHost } from "mcp-sessions/server"
 *
 * export const program = Effect.gen(function* () {
 *   const host = yield* SessionHost.make({
 *     server: AgentServer.make({ name: "echo", run: ({ request }) => request }),
 *     conversations: { delete: ({ id }) => Effect.log(`Conversation ${id} has ended.`) }
 *   })
 *   yield* host.listen({ port: 3000 })
 *   return yield* Effect.never
 * }).pipe(Effect.scoped)
 * ```
 */
export class SessionHost extends Context.Service<SessionHost, SessionHost.Service>()("mcp-sessions/SessionHost") {
  /** A host that shuts down when the scope closes. */
  static readonly make = <R1 = never, R2 = never, R3 = never, R4 = never>(
    options: SessionHost.Options<R1, R2, R3, R4>
  ): Effect.Effect<SessionHost.Service, InvalidConfig, R1 | R2 | R3 | R4 | Scope.Scope> => inOrderedScope(make(options))

  /** `make`, as a layer. */
  static readonly layer = <R1 = never, R2 = never, R3 = never, R4 = never>(
    options: SessionHost.Options<R1, R2, R3, R4>
  ): Layer.Layer<SessionHost, InvalidConfig, Exclude<R1 | R2 | R3 | R4, Scope.Scope>> =>
    Layer.effect(SessionHost, SessionHost.make(options))

  /** Serves the host in context on a path of an `HttpRouter`. */
  static readonly route = (
    path: HttpRouter.PathInput
  ): Layer.Layer<never, never, SessionHost | HttpRouter.HttpRouter> =>
    Layer.unwrap(SessionHost.useSync((host) => host.route(path)))
}

export declare namespace SessionHost {
  /** `R1` to `R4` are the services that an agent or a toolkit, `conversations`, `principal` or `auth`, and `withConversation` require. */
  interface Options<R1 = never, R2 = never, R3 = never, R4 = never> {
    /** An `AgentServer`, a `ToolkitServer`, or a function that makes the `McpServer` of each connection. */
    readonly server: ServerFactory<R1, R4>
    readonly conversations?: Conversations<R2> | undefined
    /**
     * Says who is calling. Sessions and conversations then answer to their owner only. If it fails, or gives nothing
     * and `anonymous` is not set, the answer is 401; if it fails with a `Response`, that is the answer.
     */
    readonly principal?:
      | ((input: {
          readonly request: Request
          readonly authInfo: AuthInfo | undefined
        }) => string | null | undefined | Effect.Effect<string | null | undefined, unknown, R3>)
      | undefined
    /** Makes the host an OAuth resource server, in place of `principal`. */
    readonly auth?: Auth<R3> | undefined
    /**
     * How a request is refused that may succeed later. `"status"` is 429 or 503. `"error"` is 200 and a JSON-RPC error,
     * for clients that die of such a status, as the Python SDK's does. `initialize` always gets the status. Default:
     * `"status"`.
     */
    readonly refuseWith?: "status" | "error" | undefined
    /** Lets callers without a principal use `multiTurn` and reach the host beyond loopback. Default: false. */
    readonly anonymous?: boolean | undefined
    /** In logs and metrics. Default: the namespace, or `"host"`. */
    readonly name?: string | undefined
    /** Replicas with the same store and namespace serve the same sessions. Required with a durable store. */
    readonly namespace?: string | undefined
    /** The most connections in this process, and as many `multiTurn` conversations again. Default: 10,000. */
    readonly capacity?: number | undefined
    /**
     * `capacity` for each principal, in this process: its sessions, stateless calls in flight and tasks. A session with no
     * conversation that gives way to another of them is ended in the store too. Default: no limit.
     */
    readonly maxSessionsPerPrincipal?: number | undefined
    /** The most `subscriptions/listen` streams in this process. One principal gets a share of them. Default: 1024. */
    readonly maxSubscriptions?: number | undefined
    /** A running call counts as use; an open GET stream does not. Default: 30 minutes. */
    readonly idleTimeToLive?: Duration.Input | undefined
    /** How long shutdown waits at each of its steps. Default: 5 seconds. */
    readonly drainTimeout?: Duration.Input | undefined
    /** How long the store may take to answer. Default: 3 seconds. */
    readonly storeTimeout?: Duration.Input | undefined
    /** Gives out no session ids: every request is a connection of its own. Default: false. */
    readonly stateless?: boolean | undefined
    /** If false, no conversation is deleted or tracked. Default: true. */
    readonly deleteOrphans?: boolean | undefined
    readonly reaper?: Reaper.Tuning | undefined
    /**
     * Keeps what each call has sent, in the store if that is durable. A client can then resume a cut stream, and a pool's
     * calls run exactly once. Default: false. `true` keeps it for 5 minutes, within 64 MiB.
     */
    readonly replay?:
      | boolean
      | { readonly timeToLive?: Duration.Input | undefined; readonly maxBytes?: number | undefined }
      | undefined
    /** Names allowed in `Host`. Default: loopback names when listening on loopback, otherwise any. */
    readonly allowedHosts?: ReadonlyArray<string> | undefined
    /** Foreign origins whose pages may call. They also get CORS headers. Default: none. */
    readonly allowedOrigins?: ReadonlyArray<string> | undefined
    /** In bytes. Default: 4 MiB. */
    readonly maxBodySize?: number | undefined
  }

  interface Auth<R = never> {
    /** The URL that clients call. Its metadata is served at `/.well-known/oauth-protected-resource` plus its path. */
    readonly resource: string
    /** The issuers from which clients may get a token. */
    readonly authorizationServers: ReadonlyArray<string>
    /** Advertised as `scopes_supported`, and not enforced. */
    readonly scopes?: ReadonlyArray<string> | undefined
    /**
     * Runs for every request, and must check the token's audience. For a bad token give nothing, and the answer is 401.
     * A failure, or taking over 10 seconds, means that it could not tell, and the answer is 503.
     */
    readonly verify: (input: {
      readonly token: string
    }) => Verdict | PromiseLike<Verdict> | Effect.Effect<Verdict, unknown, R>
  }

  /** Whose a token is. Handlers get the rest as `authInfo`. */
  interface VerifiedToken {
    readonly principal: string
    readonly scopes?: ReadonlyArray<string> | undefined
    /** Default: the principal. */
    readonly clientId?: string | undefined
    /** In epoch seconds. From then on the answer is 401. */
    readonly expiresAt?: number | undefined
  }

  /** What an application that mounts the host may know about a request already. */
  interface RequestOptions {
    /** The caller, in place of the option `principal` or `auth`. */
    readonly principal?: string | undefined
    /** Passed on to the `principal` option and to handlers. */
    readonly authInfo?: AuthInfo | undefined
    /** The body, if a middleware has read it. */
    readonly parsedBody?: unknown
  }

  interface Service {
    /**
     * Serves `/mcp` and `/healthz` until the host shuts down. `host` is 127.0.0.1 by default, and port 0 picks a free one.
     */
    readonly listen: (options: {
      readonly port: number
      readonly host?: string | undefined
    }) => Effect.Effect<{ readonly url: string }, InvalidConfig | HostError>
    /** Serves one web request, on any path. It never rejects. */
    readonly fetch: (request: Request, options?: RequestOptions) => Promise<Response>
    /** Serves one Node request, on any path. As Express middleware, it takes `req.body` and `req.auth`. */
    readonly nodeHandler: (request: IncomingMessage, response: ServerResponse, options?: RequestOptions | Next) => void
    /** Serves a path of an `HttpRouter`. */
    readonly route: (path: HttpRouter.PathInput) => Layer.Layer<never, never, HttpRouter.HttpRouter>
    /** Serves a stdio or in-memory transport, of SDK 2.x or 1.x, as one session. Returns once it has started. */
    readonly connect: (
      transport: Pick<Transport, "start" | "close">,
      options?: { readonly principal?: string | undefined }
    ) => Effect.Effect<void, InvalidConfig | HostError>
    /** Tells this process's `subscriptions/listen` streams (revision 2026-07-28) that something has changed. */
    readonly notify: ServerNotifier
    /** Waits until the reaper has deleted every orphan. */
    readonly drain: Effect.Effect<void>
    readonly stats: Effect.Effect<HostStats>
    /** A snapshot of each session and stateless request in this process, oldest first. */
    readonly sessions: Effect.Effect<ReadonlyArray<HostSession>>
    /**
     * A slow reader holds nothing up, and loses the oldest of more than 1024 unread events. After shutdown it gets the
     * rest, and then the stream ends.
     */
    readonly events: Stream.Stream<HostEvent>
  }
}

type Verdict = SessionHost.VerifiedToken | null | undefined

type Next = (...args: Array<never>) => unknown

const connectFields = { principal: Opt.optional(Opt.text) }

const make = Effect.fnUntraced(function* (
  options: unknown
): Effect.fn.Return<SessionHost.Service, InvalidConfig, Scope.Scope> {
  const store = yield* Effect.serviceOption(SessionStore)
  const isDurable = Option.exists(store, ({ durable }) => durable)
  const settings = yield* readSettings(options, isDurable)
  const agent = yield* Effect.fromResult(agents.get(settings.server) ?? Result.succeed(undefined))
  if (agent?.multiTurn) yield* requireOwners(settings, "a multiTurn agent")
  const catalog = yield* catalogs.get(settings.server) ?? Effect.undefined
  if (catalog?.multiTurn) yield* requireOwners(settings, "a multiTurn toolkit")

  // Shutdown runs from the last of these parts to the first.
  const listening = yield* Scope.fork(yield* Effect.scope, "parallel")
  const parts = yield* makeHostParts(settings, store)
  const { supervisor, telemetry, records, values } = parts
  const replay = yield* makeReplay(settings, store, parts)
  const modern = yield* makeModernHandler(supervisor)
  const multiTurnConversations = yield* makeSessionRegistry(settings, parts)
  const sessions = yield* makeSessionRegistry(settings, parts, telemetry.occupancy)

  const playTurn = makePlayTurn(settings, multiTurnConversations)
  const runTurn = makeRunTurn(settings.name, playTurn)
  const sdk = sdkBackends(settings, runTurn, modern, supervisor)
  const backends = catalog ? toolkitBackends(catalog, playTurn) : agent ? agentBackends(agent, runTurn, sdk) : sdk
  const findSession = makeFindSession(sessions, backends, settings.stateless, () => isDraining())
  const router = makeRouter(settings, findSession, supervisor, telemetry, undefined, replay)
  const connect = makeConnect(sessions, backends, settings.drainTimeout)
  const timers = new Timers(supervisor)
  if (parts.tasks) yield* Scope.addFinalizer(yield* Effect.scope, parts.tasks.drain)
  // This scope is the first to close, so it tells that shutdown has begun.
  const serving = yield* Scope.fork(yield* Effect.scope)
  const isDraining = (): boolean => serving.state._tag === "Closed"
  const site = { router, timers, isDraining }

  const fetch: SessionHost.Service["fetch"] = (request, mount) =>
    new Promise((respond) => router(new WebRoundTrip(request, respond, mount ?? {}, timers), settings))

  return {
    listen: (address) => listen(site, settings, listening, address),
    fetch,
    nodeHandler: (request, response, given) => {
      const { body, auth } = request as { body?: unknown; auth?: AuthInfo }
      const known = { parsedBody: request.readable ? undefined : body, authInfo: auth }
      const mount = Predicate.isObject(given) ? { ...known, ...given } : known
      router(new NodeRoundTrip(request, response, mount, timers), settings)
    },
    route: (path) =>
      HttpRouter.use((routes) =>
        routes.add("*", path, Effect.orDie(HttpEffect.fromWebHandler((request) => fetch(request))))
      ),
    connect: (transport, given) =>
      Effect.flatMap(Opt.read(`${SUBJECT}.connect`, connectFields, given), ({ principal }) =>
        connect(transport as Transport, principal)
      ),
    notify: modern.notify,
    // Yielding lets a request whose answer has just left finish closing. An orphan is one once its value has closed.
    drain: Effect.yieldNow.pipe(Effect.andThen(values?.closed ?? Effect.void), Effect.andThen(records.reaper.drain)),
    stats: Effect.sync(() => {
      const { open, busy, idle } = sessions.stats()
      const { backlog, failures } = records.reaper.stats()
      return { open, busy, idle, ...telemetry.totals, backlog, failures }
    }),
    sessions: Effect.sync(sessions.snapshot),
    events: telemetry.events
  }
})
