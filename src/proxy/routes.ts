/** Which servers an HTTP request is for, and whether it may reach them. */
import { Effect, Result } from "effect"
import type { Admission } from "../server/internal/http/admission.ts"
import { refusal, unauthorized } from "../server/internal/http/refusal.ts"
import type { RoundTrip } from "../server/internal/http/roundTrip.ts"
import { ONLY_SERVER, type Target } from "./settings.ts"
import { bearsToken } from "./token.ts"

/** The name of one server, or nothing for all of them merged. */
export type Route = string | undefined

const PATH = "/mcp"

export const isRoutePath = (path: string): boolean => path === PATH || path.startsWith(`${PATH}/`)

/** The route of a client's session. Its principal on the host is the NAME in its path, so it answers on no other. */
export const routeOf = (target: Target, principal: string | undefined): Route =>
  target.isMerged ? principal : ONLY_SERVER

const nameIn = (path: string): string | undefined => {
  const encoded = path.slice(PATH.length + 1).replace(/\/$/, "")
  return encoded === ""
    ? undefined
    : Result.getOrElse(
        Result.try(() => decodeURIComponent(encoded)),
        () => encoded
      )
}

const NOT_FOUND = refusal(404, "Not Found: there is no server of this name")

/** Checks the token, and then gives the NAME in the path as the principal. */
export const makeRouteCheck = (token: string | undefined, target: () => Target): ((http: RoundTrip) => Admission) => {
  const isAuthorized = token === undefined ? () => true : bearsToken(token)
  return ({ headers, path }) => {
    if (!isAuthorized(headers.authorization)) return Effect.fail(unauthorized())
    const name = nameIn(path)
    const { isMerged, servers } = target()
    // A session whose server a reload has removed is still open, and so is told that in a JSON-RPC error.
    const isKnown = name === undefined || (isMerged && (Object.hasOwn(servers, name) || "mcp-session-id" in headers))
    return isKnown ? Effect.succeed(name) : Effect.fail(NOT_FOUND)
  }
}
