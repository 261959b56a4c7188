/** Puts a proxy together: a host in front of a hub. Start reading the proxy here. */
import { type JSONRPCNotification, PROTOCOL_VERSION_META_KEY, type Transport } from "@modelcontextprotocol/server"
import { Effect, Option, References, Scope, Stream } from "effect"
import { OnConnect } from "../client/internal/call/relaying.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import { inOrderedScope } from "../core/internal/orderedScope.ts"
import { Supervisor } from "../core/internal/supervisor.ts"
import { Timers } from "../core/internal/timers.ts"
import { makeWarn } from "../core/internal/warnings.ts"
import { SessionStore } from "../core/SessionStore.ts"
import { keepNumbersExact } from "../protocol/json.ts"
import { CHANGING_LISTS, listChanged } from "../protocol/listChanges.ts"
import type { HostError } from "../server/HostError.ts"
import type { Backend } from "../server/internal/backend/backend.ts"
import { isResponse } from "../server/internal/backend/messages.ts"
import { makeHostParts } from "../server/internal/hostParts.ts"
import { listen } from "../server/internal/http/httpServer.ts"
import { makeRouter } from "../server/internal/http/router.ts"
import { makeFindSession } from "../server/internal/http/sessionFinder.ts"
import { makeReplay } from "../server/internal/replay/replay.ts"
import { makeConnect } from "../server/internal/session/connect.ts"
import { type BackendFactory, makeSessionRegistry } from "../server/internal/session/registry.ts"
import { readCommonSettings } from "../server/internal/settings.ts"
import type { SessionError } from "../transport/Failures.ts"
import { ProxiedCall } from "./calls/call.ts"
import { Link } from "./calls/link.ts"
import type { LegacyClient } from "./legacy/client.ts"
import { CLIENT_TIME_TO_LIVE, LegacyClients, MAX_CLIENTS } from "./legacy/clients.ts"
import { ModernClients } from "./modern/backend.ts"
import { Monitor } from "./monitor.ts"
import { reportStatus } from "./report.ts"
import { makeRespond } from "./respond.ts"
import { isRoutePath, makeRouteCheck, type Route, routeOf } from "./routes.ts"
import { DEFAULT_IDLE, makeServers, serverOfPool } from "./servers.ts"
import type { ProxySettings, Target } from "./settings.ts"
import type { Status } from "./status.ts"
import { Upstream } from "./upstream.ts"

/** As the pool's `maxMessageSize`. */
export const MAX_MESSAGE_BYTES = 32 * 1024 * 1024

const HEALED = "A fresh session has taken the place of one that had ended."

export interface Proxy {
  readonly listen: (address: {
    host: string
    port: number
  }) => Effect.Effect<{ url: string }, InvalidConfig | HostError>
  /** Serves one client on a pipe. */
  readonly connect: (wire: Transport) => Effect.Effect<void, HostError>
  readonly reload: (target: Target) => Effect.Effect<void, InvalidConfig | SessionError>
  readonly status: Effect.Effect<Status>
}

const hostOptions = ({ front, replay, allowedHosts, allowedOrigins }: ProxySettings): object => ({
  name: "proxy",
  // Session ids are random, so proxies for different servers can share it.
  namespace: "mcp-sessions-proxy",
  capacity: MAX_CLIENTS,
  idleTimeToLive: front === "stdio" ? Infinity : CLIENT_TIME_TO_LIVE,
  maxBodySize: MAX_MESSAGE_BYTES,
  refuseWith: "error",
  replay: replay && front === "http",
  // The command has seen to it that there is a token, or that none is wanted.
  anonymous: true,
  allowedHosts,
  allowedOrigins
})

const isOfModernEra = ({ method, params }: JSONRPCNotification): boolean =>
  method !== "initialize" && params?._meta?.[PROTOCOL_VERSION_META_KEY] !== undefined

/** On a pipe, each message says which era it belongs to. */
const inBothEras = (client: LegacyClient, modern: ModernClients, route: () => Route): Backend => ({
  answer: (request) => (isOfModernEra(request.message) ? modern.answer(route(), request) : client.answer(request)),
  accept: (message, http) =>
    !isResponse(message) && isOfModernEra(message)
      ? modern.accept(route(), message, http)
      : client.accept(message, http)
})

const assemble = Effect.fnUntraced(function* (
  settings: ProxySettings
): Effect.fn.Return<Proxy, InvalidConfig, Scope.Scope> {
  keepNumbersExact()
  const store = yield* Effect.serviceOption(SessionStore)
  const ofHost = yield* readCommonSettings(hostOptions(settings), Option.isSome(store))

  // Shutdown runs from the last of these parts to the first: the host drains, and then the servers' sessions end.
  const listening = yield* Scope.fork(yield* Effect.scope, "parallel")
  const hub = yield* makeServers(settings, {
    onListsChanged: ({ principal }, lists) => announce(lists, principal),
    isListening: ({ principal }) => clients.isListening(principal)
  }).pipe(
    Effect.provideService(OnConnect, (connection, opener) => {
      new Link(connection, opener instanceof ProxiedCall ? opener : undefined, settings.front === "stdio")
    })
  )
  const supervisor = yield* Supervisor.make("proxy")
  const monitor = new Monitor(supervisor.clock)
  const timers = new Timers(supervisor)
  const warn = makeWarn(supervisor)
  /** A reload replaces it. */
  let { target } = settings
  const { onLost, forwardHeaders, idle = DEFAULT_IDLE } = settings
  const onHealed = (pool: string): void => {
    monitor.count("heals")
    monitor.note("healed", serverOfPool(target, pool), HEALED)
    supervisor.fork("log", Effect.logInfo(`${pool}: ${HEALED}`))
  }
  const upstream = new Upstream({ hub, supervisor, warn, forwardHeaders, onLost, onHealed })
  const respond = makeRespond(settings, () => target, monitor, warn)
  const clients: LegacyClients = new LegacyClients({ settings, upstream, respond, timers, idle }, supervisor, warn)
  const modern = new ModernClients({ upstream, respond, supervisor, timers, idle })
  const host = yield* makeHostParts(ofHost, store)
  const replay = yield* makeReplay(ofHost, store, host)
  const sessions = yield* makeSessionRegistry(
    ofHost,
    { ...host, records: clients.within(host.records) },
    host.telemetry.occupancy
  )
  const serving = yield* Scope.fork(yield* Effect.scope)
  const isDraining = (): boolean => serving.state._tag === "Closed"

  /** Tells the clients of the merged session that its lists have changed. Without a `principal`, all clients. */
  const announce = (lists: ReadonlyArray<string>, principal?: string): void => {
    for (const client of [...clients.using(principal), ...modern.listeners]) {
      if (principal === undefined || client.isMerged) for (const list of lists) client.notify(listChanged(list))
    }
  }
  /** The hub checks all of the new servers before it changes any. */
  const reload: Proxy["reload"] = (next) =>
    Effect.map(hub.reload({ servers: next.servers }), () => {
      target = next
      monitor.noteReload(Object.keys(next.servers))
      announce(CHANGING_LISTS)
    })
  supervisor.loop(
    "events",
    Stream.runForEach(hub.events, (event) => Effect.sync(() => monitor.noteSession(event)))
  )

  const backends: BackendFactory = {
    legacyHttp: (session) => clients.open(session, routeOf(target, session.principal)),
    modernHttp: ({ principal }, _, post) => Effect.succeed(modern.backendOf(routeOf(target, principal), post)),
    transport: (session) =>
      Effect.map(clients.open(session, routeOf(target, session.principal)), (client) =>
        inBothEras(client, modern, () => routeOf(target, undefined))
      )
  }
  const admit = makeRouteCheck(settings.token, () => target)
  const router = makeRouter(
    ofHost,
    makeFindSession(sessions, backends, false, isDraining),
    host.supervisor,
    host.telemetry,
    admit,
    replay
  )
  const site = { router, timers, isDraining, serves: isRoutePath }
  const connect = makeConnect(sessions, backends, ofHost.drainTimeout)
  const startedAt = supervisor.clock.currentTimeMillisUnsafe()

  return {
    listen: (address) => listen(site, ofHost, listening, address),
    connect: (wire) => connect(wire, undefined),
    reload,
    status: Effect.suspend(() =>
      reportStatus({ hub, monitor, settings }, target, { startedAt, isDraining: isDraining(), clients: clients.size })
    )
  }
})

/** It keeps sessions in the `SessionStore` in context, if there is one. Closing the scope drains it. */
export const makeProxy = (settings: ProxySettings): Effect.Effect<Proxy, InvalidConfig, Scope.Scope> =>
  Effect.provideService(inOrderedScope(assemble(settings)), References.TracerEnabled, false)
