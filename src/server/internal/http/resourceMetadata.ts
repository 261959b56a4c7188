/** Tells an OAuth client where to get a token: the protected resource metadata of RFC 9728. */
import type { AuthSettings } from "../settings.ts"
import { HttpRefusal, JSON_TYPE } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"

const ALLOW = "GET, HEAD, OPTIONS"

/** The document is public, so a page of any origin may read it. */
const CORS = {
  "access-control-allow-origin": "*",
  "access-control-allow-methods": ALLOW,
  "access-control-allow-headers": "*"
}

export const asksForMetadata = (http: RoundTrip, auth: AuthSettings | undefined): auth is AuthSettings =>
  auth !== undefined && http.path === auth.metadataUrl.pathname

export const serveMetadata = (http: RoundTrip, { resource, authorizationServers, scopes }: AuthSettings): void => {
  const document = {
    resource,
    authorization_servers: authorizationServers,
    scopes_supported: scopes,
    bearer_methods_supported: ["header"]
  }
  if (http.method === "OPTIONS") http.reply(200, CORS)
  else if (http.method === "GET") http.reply(200, { ...JSON_TYPE, ...CORS }, JSON.stringify(document))
  else if (http.method === "HEAD") http.reply(200, { ...JSON_TYPE, ...CORS })
  else http.reply(405, { allow: ALLOW })
}

/** Makes the challenge of a 401 or 403 name the metadata, unless it does. */
export const namingMetadata = (refusal: HttpRefusal, auth: AuthSettings | undefined): HttpRefusal => {
  if (!auth || (refusal.status !== 401 && refusal.status !== 403)) return refusal
  const { "www-authenticate": given = "Bearer" } = refusal.headers
  if (given.includes("resource_metadata=")) return refusal
  const challenge = `${given}${given === "Bearer" ? "" : ","} resource_metadata="${auth.metadataUrl.href}"`
  return new HttpRefusal({ ...refusal, headers: { ...refusal.headers, "www-authenticate": challenge } })
}
