/** Refuses a request for where it comes from or for its method, before anything else is looked at. */
import { localhostAllowedHostnames } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { type HttpRefusal, refusal } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

export const LOOPBACK_NAMES: ReadonlyArray<string> = localhostAllowedHostnames()

export interface GuardRules {
  readonly allowedHosts: ReadonlyArray<string> | undefined
  readonly allowedOrigins: ReadonlyArray<string> | undefined
  readonly stateless: boolean
}

/** A name without a port allows every port. */
export const allows = (names: ReadonlyArray<string>, host: string): boolean => {
  const name = host.toLowerCase()
  const bare = name.replace(/:\d+$/, "")
  return names.some((allowed) => allowed.toLowerCase() === name || allowed.toLowerCase() === bare)
}

const forbidden = (header: string, option: string): HttpRefusal =>
  refusal(403, `Forbidden: this ${header} is not in the server's ${option}`)

/**
 * An Origin is not trusted for being the same as the Host, since DNS rebinding forges both. Unless it is in
 * `allowedOrigins`, it must be one of the names that the host is known to have.
 */
const checkSource = (http: RoundTrip, { allowedHosts, allowedOrigins }: GuardRules): HttpRefusal | undefined => {
  const { host = http.headers[":authority"] ?? "", origin } = http.headers
  if (allowedHosts && !allows(allowedHosts, host)) return forbidden("Host", "allowedHosts")
  if (origin === undefined) return undefined
  const from = URL.canParse(origin) ? new URL(origin).host : ""
  if (allowedOrigins && (allowedOrigins.includes(origin) || allows(allowedOrigins, from))) {
    http.corsHeaders = {
      "access-control-allow-origin": origin,
      "access-control-expose-headers": "mcp-session-id, www-authenticate, retry-after",
      vary: "origin"
    }
    return undefined
  }
  const ownNames = allowedHosts ?? (allows(LOOPBACK_NAMES, host) ? LOOPBACK_NAMES : [])
  return allows(ownNames, from) ? undefined : forbidden("Origin", "allowedOrigins")
}

/** Lets a POST through, and a GET or DELETE that names a session. It answers a CORS preflight itself. */
export const guard = (http: RoundTrip, rules: GuardRules): Effect.Effect<void, HttpRefusal> => {
  const { method, headers } = http
  const foreign = checkSource(http, rules)
  if (foreign) return Effect.fail(foreign)
  const hasSession = !rules.stateless && headers["mcp-session-id"] !== undefined
  if (method === "POST" || (hasSession && (method === "GET" || method === "DELETE"))) return Effect.void
  const allow = rules.stateless ? "POST" : "GET, POST, DELETE"
  if (method !== "OPTIONS" || !http.corsHeaders) {
    return Effect.fail(refusal(405, "Method not allowed", undefined, { allow }))
  }
  const asked = headers["access-control-request-headers"] ?? ""
  const granted = { "access-control-allow-methods": allow, "access-control-allow-headers": asked }
  return Effect.sync(() => http.reply(200, granted))
}
