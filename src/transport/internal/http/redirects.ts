/** Where a server may send a request on to. No other host may get it, since it carries credentials. Pure. */
import type { WireRequest } from "./wire.ts"

/** The path of `location`, if it stays within the origin. */
export const withinOrigin = (url: URL, from: string, location: string): string | undefined => {
  const next = URL.parse(location, url.origin + from)
  return next?.origin === url.origin ? next.pathname + next.search : undefined
}

/** The request that a redirect asks for, if it keeps the method and sends the credentials to no other host. */
export const redirected = (
  url: URL,
  request: WireRequest,
  status: number,
  location: string
): WireRequest | undefined => {
  const keepsMethod = status === 307 || status === 308 || (request.method === "GET" && status >= 301 && status <= 303)
  const origin = request.origin ?? url.origin
  const next = URL.parse(location, origin + request.path)
  if (!keepsMethod || !next) return undefined
  const isUpgrade = origin === `http://${next.hostname}` && next.origin === `https://${next.hostname}`
  if (next.origin !== origin && !isUpgrade) return undefined
  return { ...request, origin: isUpgrade ? next.origin : request.origin, path: next.pathname + next.search }
}
