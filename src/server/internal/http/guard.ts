/** Who may talk to the host, and who they are. */
import { localhostAllowedHostnames } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { settle } from "../settle.ts"
import type { Ledger } from "../state/ledger.ts"
import type { Exchange, ResponseHeaders } from "./exchange.ts"
import { Refusal } from "./refusal.ts"

const MAX_PRINCIPAL_LENGTH = 1024

export const LOOPBACK_NAMES: ReadonlyArray<string> = localhostAllowedHostnames()

/** A name without a port allows every port. */
const allows = (names: ReadonlyArray<string>, host: string): boolean => {
  const name = host.toLowerCase()
  const bare = name.replace(/:\d+$/, "")
  return names.some((allowed) => allowed.toLowerCase() === name || allowed.toLowerCase() === bare)
}

const corsHeaders = (origin: string): ResponseHeaders => ({
  "access-control-allow-origin": origin,
  "access-control-expose-headers": "mcp-session-id, www-authenticate, retry-after",
  vary: "origin"
})

const forbidden = (header: string, option: string): Refusal =>
  new Refusal({ status: 403, message: `Forbidden: this ${header} is not in the server's ${option}` })

/**
 * Refuses a foreign Host or Origin. An Origin is not trusted for being the same as the Host, since DNS rebinding forges
 * both: without `allowedOrigins`, it must be one of the names that the host is known to have.
 */
export const checkSource = (
  exchange: Exchange,
  allowedHosts: ReadonlyArray<string> | undefined,
  allowedOrigins: ReadonlyArray<string> | undefined
): Refusal | undefined => {
  const { host = exchange.headers[":authority"] ?? "", origin } = exchange.headers
  if (allowedHosts && !allows(allowedHosts, host)) return forbidden("Host", "allowedHosts")
  if (origin === undefined) return undefined
  const from = URL.canParse(origin) ? new URL(origin).host : ""
  if (allowedOrigins?.includes(origin) || (allowedOrigins && allows(allowedOrigins, from))) {
    exchange.extraHeaders = corsHeaders(origin)
    return undefined
  }
  const own = allowedHosts ?? (allows(LOOPBACK_NAMES, host) ? LOOPBACK_NAMES : [])
  return allows(own, from) ? undefined : forbidden("Origin", "allowedOrigins")
}

const unauthorized = (): Refusal =>
  new Refusal({ status: 401, message: "Unauthorized", headers: { "www-authenticate": "Bearer" } })

const checkPrincipal = (principal: unknown, optional: boolean): Effect.Effect<string | undefined, Refusal> => {
  if (Predicate.isNullish(principal) && optional) return Effect.undefined
  return Predicate.isString(principal) && principal !== "" && principal.length <= MAX_PRINCIPAL_LENGTH
    ? Effect.succeed(principal)
    : Effect.fail(unauthorized())
}

/** The caller's principal. What the callback fails with is not logged, because it may well quote a token. */
export const identify = (exchange: Exchange, ledger: Ledger): Effect.Effect<string | undefined, Refusal> => {
  const { principal: given, authInfo } = exchange.mount
  const { principal: ask, anonymous } = ledger.settings
  if (Predicate.isNotNullish(given) || !ask) return checkPrincipal(given, true)
  const buggy = (problem: string): Effect.Effect<never, Refusal> => {
    const message = `principal ${problem}, so the caller got 401. It is given a web Request, and must give a string.`
    return Effect.andThen(ledger.telemetry.warn("principal", message), Effect.fail(unauthorized()))
  }
  return settle(() => ask({ request: exchange.request(), authInfo })).pipe(
    Effect.catchDefect(Effect.fail),
    Effect.matchEffect({
      onSuccess: (principal) =>
        Predicate.isNullish(principal) || Predicate.isString(principal)
          ? checkPrincipal(principal, anonymous)
          : buggy(`gave a value of type ${typeof principal}`),
      onFailure: (error) => {
        if (error instanceof Response) return Effect.flip(Effect.promise(() => Refusal.from(error)))
        const isBug = error instanceof TypeError || error instanceof ReferenceError
        return isBug ? buggy(`threw a ${error.name}`) : Effect.fail(unauthorized())
      }
    })
  )
}
