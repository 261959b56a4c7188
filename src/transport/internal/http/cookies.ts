/** A session's cookies, by RFC 6265. A session speaks to one host, so a cookie's domain is not kept. */
import { Duration } from "effect"
import * as Cookies from "effect/http/Cookies"
import { FIELD_VALUE } from "../../../protocol/headers.ts"

export interface Cookie {
  readonly name: string
  readonly value: string
  /** Epoch milliseconds. */
  readonly expires?: number | undefined
  /** Missing if an older release saved the cookie. It is then sent to every path, until one of its name replaces it. */
  readonly path?: string | undefined
  readonly secure?: boolean | undefined
}

/** Where a request goes. `path` may have a query. */
export interface Destination {
  readonly path: string
  readonly isSecure: boolean
}

const MAX_COOKIES = 50
const MAX_COOKIE_SIZE = 4096
const MAX_PATH = 1024

const expiryOf = ({ options }: Cookies.Cookie, now: number): number | undefined => {
  const expires = options?.maxAge === undefined ? options?.expires?.getTime() : now + Duration.toMillis(options.maxAge)
  return expires === Infinity || Number.isNaN(expires) ? undefined : expires
}

const withoutQuery = (path: string): string => path.split("?", 1)[0] as string

/** Without a usable `Path`, a cookie belongs to the folder of the request that set it. */
const pathOf = ({ options }: Cookies.Cookie, from: Destination): string => {
  if (options?.path !== undefined && options.path.length <= MAX_PATH) return options.path
  const path = withoutQuery(from.path)
  return path.slice(0, path.lastIndexOf("/")) || "/"
}

const isUnder = (requested: string, path: string): boolean =>
  requested === path || requested.startsWith(path.endsWith("/") ? path : `${path}/`)

/** The jar after a response's `Set-Cookie` headers. Beyond the limit, the oldest cookies go. */
export const absorb = (
  jar: ReadonlyArray<Cookie>,
  setCookie: string | ReadonlyArray<string>,
  now: number,
  from: Destination
): ReadonlyArray<Cookie> => {
  const next = [...jar]
  for (const line of [setCookie].flat()) {
    for (const cookie of Object.values(Cookies.fromSetCookie(line).cookies)) {
      const { name, valueEncoded: value } = cookie
      if (name.length + value.length > MAX_COOKIE_SIZE || !FIELD_VALUE.test(name + value)) continue
      const path = pathOf(cookie, from)
      const replaced = next.findIndex((old) => old.name === name && (old.path ?? path) === path)
      const secure = cookie.options?.secure
      next[replaced < 0 ? next.length : replaced] = { name, value, expires: expiryOf(cookie, now), path, secure }
    }
  }
  return next.filter(({ expires = Infinity }) => expires > now).slice(-MAX_COOKIES)
}

/** The `Cookie` header, longest path first. Where the caller's own header has a cookie of the same name, it wins. */
export const cookieHeader = (
  jar: ReadonlyArray<Cookie>,
  own: string | undefined,
  now: number,
  to: Destination
): string => {
  const taken = new Set(own?.split(";").map((pair) => pair.split("=")[0]?.trim()))
  const requested = withoutQuery(to.path)
  const pairs = jar
    .filter(({ name, expires = Infinity }) => expires > now && !taken.has(name))
    .filter(({ path = "/", secure }) => isUnder(requested, path) && (to.isSecure || !secure))
    .sort((a, b) => (b.path?.length ?? 1) - (a.path?.length ?? 1))
    .map(({ name, value }) => `${name}=${value}`)
  return (own ? [own, ...pairs] : pairs).join("; ")
}
