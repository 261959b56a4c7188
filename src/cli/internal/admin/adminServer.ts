/** The server behind `--admin`: the status page, its JSON, and the metrics. */
import { createServer, type Server, type ServerResponse } from "node:http"
import { type AddressInfo, isIPv6 } from "node:net"
import { Effect, FiberSet, type Scope } from "effect"
import * as PrometheusMetrics from "effect/observability/PrometheusMetrics"
import type { Status } from "../../../proxy/status.ts"
import { HostError } from "../../../server/HostError.ts"
import { LOOPBACK_NAMES } from "../../../server/internal/http/guard.ts"
import { isLoopback } from "../../../server/internal/http/httpServer.ts"
import { checkAccess } from "./access.ts"
import { readPageFiles } from "./pageFiles.ts"
import { type AdminResponse, ok, refusal } from "./reply.ts"

export interface AdminOptions {
  readonly host: string
  readonly port: number
  /** If given, every request must bear it. */
  readonly token: string | undefined
  /** As the host's option: on loopback it defaults to the names of loopback, and elsewhere to any. */
  readonly allowedHosts: ReadonlyArray<string> | undefined
  readonly status: Effect.Effect<Status>
}

/** Sent with every answer. Trusted Types make the browser refuse any string that a script assigns as markup. */
const HEADERS = {
  "cache-control": "no-store",
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'"
  ].join("; "),
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff"
}

const NOT_FOUND = refusal(404, "Not Found: this port serves /, /status and /metrics")
const BROKEN = refusal(500, "Internal Server Error: see the proxy's log")

const CAUSES: Readonly<Record<string, string>> = {
  EADDRINUSE: "the port is taken",
  EACCES: "this user may not use the port",
  EADDRNOTAVAIL: "this machine has no such address",
  ENOTFOUND: "the host name is unknown"
}

const inUrl = (host: string): string => (isIPv6(host) ? `[${host}]` : host)

/** Node leaves the body out of the answer to a HEAD. */
const send = (response: ServerResponse, { status, headers, body }: AdminResponse): void => {
  response.writeHead(status, { ...HEADERS, ...headers, "content-length": Buffer.byteLength(body) }).end(body)
}

const bind = (server: Server, { host, port }: AdminOptions): Effect.Effect<void, HostError> =>
  Effect.callback((resume) => {
    server.on("error", ({ code = "unknown" }: NodeJS.ErrnoException) => {
      const cause = CAUSES[code] ?? `listening failed with ${code}`
      const message = `Cannot serve the status page on ${inUrl(host)}:${port}: ${cause}. Choose another with --admin.`
      resume(Effect.fail(new HostError({ reason: "listen", message })))
    })
    server.listen(port, host, () => resume(Effect.void))
  })

/** No answer is worth waiting for, and an open page keeps its socket for good. */
const close = (server: Server): Effect.Effect<void> =>
  Effect.callback((resume) => {
    server.close(() => resume(Effect.void))
    server.closeAllConnections()
  })

/** Serves until the scope closes, and gives the URL of the page. */
export const serveAdmin = Effect.fnUntraced(function* (
  options: AdminOptions
): Effect.fn.Return<{ readonly url: string }, HostError, Scope.Scope> {
  const { host, token, status } = options
  const ownNames = isLoopback(host) ? [inUrl(host), ...LOOPBACK_NAMES] : undefined
  const refusalOf = checkAccess({ token, allowedHosts: options.allowedHosts ?? ownNames })
  const files = yield* readPageFiles
  const run = yield* FiberSet.makeRuntime()

  const route = (path: string): Effect.Effect<AdminResponse> => {
    if (path === "/status") return Effect.map(status, (value) => ok("application/json", JSON.stringify(value)))
    if (path === "/metrics")
      return Effect.map(PrometheusMetrics.format(), (text) => ok("text/plain; version=0.0.4", text))
    return Effect.succeed(files.get(path) ?? NOT_FOUND)
  }

  const server = createServer((request, response) => {
    const refused = refusalOf(request)
    if (refused) return send(response, refused)
    const [path = ""] = (request.url ?? "").split("?", 1)
    run(
      route(path).pipe(
        Effect.catchDefect((defect) => Effect.as(Effect.logError("The status could not be read", defect), BROKEN)),
        Effect.map((reply) => send(response, reply))
      )
    )
  })
  yield* Effect.acquireRelease(bind(server, options), () => close(server))
  const reachable = host === "0.0.0.0" || host === "::" ? "localhost" : inUrl(host)
  return { url: `http://${reachable}:${(server.address() as AddressInfo).port}/` }
})
