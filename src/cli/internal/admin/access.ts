/** Who may read the admin server, and with which methods. */
import type { IncomingMessage } from "node:http"
import { bearsToken } from "../../../proxy/token.ts"
import { allows } from "../../../server/internal/http/guard.ts"
import { type AdminResponse, refusal } from "./reply.ts"

interface AccessRules {
  readonly token: string | undefined
  /** Any `Host` passes without it. */
  readonly allowedHosts: ReadonlyArray<string> | undefined
}

const FORBIDDEN = refusal(403, "Forbidden: this Host is not allowed. Add it with --allow-host.")
const UNAUTHORIZED = refusal(401, "Unauthorized: give MCP_SESSIONS_TOKEN as a Bearer token, or as the password.", {
  "www-authenticate": ['Basic realm="mcp-sessions", charset="UTF-8"', "Bearer"]
})
const READ_ONLY = refusal(405, "Method not allowed", { allow: "GET, HEAD" })

/** A browser cannot be made to send a Bearer token, so the password of HTTP Basic counts as one, under any name. */
const asBearer = (authorization: string | undefined): string | undefined => {
  const encoded = /^Basic +(\S+)$/i.exec(authorization ?? "")?.[1]
  if (encoded === undefined) return authorization
  const credentials = Buffer.from(encoded, "base64").toString()
  const colon = credentials.indexOf(":")
  return colon < 0 ? undefined : `Bearer ${credentials.slice(colon + 1)}`
}

/**
 * Gives the refusal that a request has earned, if any. `Host` comes first, so that a page which rebinds its name to
 * this address cannot make the browser ask for the token. `Origin` needs no check: no answer has CORS headers.
 */
export const checkAccess = ({ token, allowedHosts }: AccessRules) => {
  const isAuthorized = token === undefined ? () => true : bearsToken(token)
  return ({ method, headers }: IncomingMessage): AdminResponse | undefined => {
    if (allowedHosts && !allows(allowedHosts, headers.host ?? "")) return FORBIDDEN
    if (!isAuthorized(asBearer(headers.authorization))) return UNAUTHORIZED
    return method === "GET" || method === "HEAD" ? undefined : READ_ONLY
  }
}
