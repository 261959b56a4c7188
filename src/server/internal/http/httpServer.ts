import { createServer, type Server } from "node:http"
import { type AddressInfo, isIPv4, isIPv6, type Socket } from "node:net"
import { Effect, Option, Scope } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import * as Opt from "../../../core/internal/options.ts"
import type { Timers } from "../../../core/internal/timers.ts"
import { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import { requireOwners, type Settings, SUBJECT } from "../settings.ts"
import { batchSteps } from "./batching.ts"
import { type GuardRules, LOOPBACK_NAMES } from "./guard.ts"
import { NodeRoundTrip } from "./nodeRoundTrip.ts"
import { refusal, retryLater } from "./refusal.ts"
import { asksForMetadata } from "./resourceMetadata.ts"
import type { RoundTrip } from "./roundTrip.ts"
import type { Router } from "./router.ts"
import { offerSockets } from "./spareSockets.ts"

const PATH = "/mcp"
const HEALTH_PATH = "/healthz"
/** Longer than load balancers keep an idle socket, so that they never reuse one that is being closed. */
const KEEP_ALIVE_TIMEOUT = 65_000
/** How long the last answers have to leave before their sockets are cut. */
const FLUSH_TIMEOUT = 1000
/**
 * At shutdown, a socket that has never sent a byte is closed after this long. `fetch` leaves such sockets open, and Node's
 * `closeIdleConnections` passes them over.
 */
const FIRST_BYTE_TIMEOUT = 100
const NO_ROOM = "Service Unavailable: too many connections are open to hold a GET stream"

const fields = {
  port: Opt.field<number>("a whole number from 0 to 65535", (input) =>
    Option.exists(Opt.count(0).read(input), (port) => port <= 65_535)
  ),
  host: Opt.withDefault(Opt.text, "127.0.0.1")
}

export const isLoopback = (host: string): boolean =>
  host === "localhost" || host === "::1" || (isIPv4(host) && host.startsWith("127."))

/** Uses Node's own timer, because sockets live in real time whatever the `Clock` says. */
const close = (server: Server, sockets: ReadonlySet<Socket>): Effect.Effect<void> =>
  Effect.callback((resume) => {
    const started = performance.now()
    const timer = setInterval(() => {
      const waited = performance.now() - started
      if (waited < FLUSH_TIMEOUT) server.closeIdleConnections()
      else server.closeAllConnections()
      if (waited >= FIRST_BYTE_TIMEOUT) for (const socket of sockets) if (socket.bytesRead === 0) socket.destroy()
    }, 10)
    server.close(() => {
      clearInterval(timer)
      resume(Effect.void)
    })
  })

/** A load balancer's probe has no credential and names the host by its address, so no guard applies. */
const serveHealth = (http: RoundTrip, isDraining: boolean): void => {
  const headers = { "content-type": "text/plain", "cache-control": "no-store" }
  if (!["GET", "HEAD", "OPTIONS"].includes(http.method)) http.reply(405, { allow: "GET, HEAD, OPTIONS" })
  else http.reply(isDraining ? 503 : 200, headers, isDraining ? "draining\n" : "ok\n")
}

interface Site {
  readonly router: Router
  readonly timers: Timers
  /** Whether the host's shutdown has begun. */
  readonly isDraining: () => boolean
  /** Whether the router serves this path. Default: `/mcp` alone. */
  readonly serves?: (path: string) => boolean
}

/** Serves on a port until the scope closes. */
export const listen = Effect.fnUntraced(function* (
  { router, timers, isDraining, serves = (path) => path === PATH || path === `${PATH}/` }: Site,
  settings: GuardRules & Pick<Settings, "name" | "principal" | "auth" | "anonymous">,
  scope: Scope.Scope,
  options: unknown
): Effect.fn.Return<{ readonly url: string }, InvalidConfig | HostError> {
  const { port, host } = yield* Opt.read(`${SUBJECT}.listen`, fields, options)
  if (!isLoopback(host)) yield* requireOwners(settings, "listening beyond loopback")
  if (scope.state._tag === "Closed") return yield* fail("shutdown")
  const name = isIPv6(host) ? `[${host}]` : host
  const ownNames = isLoopback(host) ? [name, ...LOOPBACK_NAMES] : undefined
  const rules = { ...settings, allowedHosts: settings.allowedHosts ?? ownNames }
  const server = createServer({ keepAliveTimeout: KEEP_ALIVE_TIMEOUT }, (request, response) => {
    const http = new NodeRoundTrip(request, response, {}, timers, schedule)
    const isMcp = serves(http.path)
    const isAdmitted = admit(request, response, isMcp && http.method === "GET")
    if (isAdmitted && (isMcp || asksForMetadata(http, settings.auth))) return router(http, rules)
    if (http.path === HEALTH_PATH) return serveHealth(http, isDraining())
    const answer = isMcp ? retryLater(503, NO_ROOM) : refusal(404, `Not Found: MCP is served at ${PATH}`)
    http.reply(answer.status, answer.headers, answer.body)
  })
  const sockets = new Set<Socket>()
  server.on("connection", (socket) => sockets.add(socket.once("close", () => sockets.delete(socket))))
  const schedule = batchSteps(server)
  const admit = yield* Scope.provide(offerSockets(server), scope)
  yield* Effect.callback<void, HostError>((resume) => {
    server.on("error", ({ code }: NodeJS.ErrnoException) => {
      const message = `${settings.name}: cannot listen on ${name}:${port} (${code}). Choose another port or host.`
      resume(Effect.fail(new HostError({ reason: "listen", message })))
    })
    server.listen(port, host, () => resume(Effect.void))
  })
  yield* Scope.addFinalizer(scope, close(server, sockets))
  const reachable = host === "0.0.0.0" || host === "::" ? "localhost" : name
  return { url: `http://${reachable}:${(server.address() as AddressInfo).port}${PATH}` }
}, Effect.uninterruptible)
