import { Duration } from "effect"
import * as Cookies from "effect/http/Cookies"
import { FIELD_VALUE } from "../../../protocol/headers.ts"

/** A session speaks to one endpoint, so a cookie's domain and path are not kept. */
export interface Cookie {
  readonly name: string
  readonly value: string
  /** Epoch milliseconds. */
  readonly expires?: number | undefined
}

const MAX_COOKIES = 50
const MAX_COOKIE_SIZE = 4096

const expiryOf = ({ options }: Cookies.Cookie, now: number): number | undefined => {
  const expires = options?.maxAge === undefined ? options?.expires?.getTime() : now + Duration.toMillis(options.maxAge)
  return expires === Infinity || Number.isNaN(expires) ? undefined : expires
}

/** The jar after a response's `Set-Cookie` headers. Beyond the limit, the oldest cookies go. */
export const absorb = (
  jar: ReadonlyArray<Cookie>,
  setCookie: string | ReadonlyArray<string>,
  now: number
): ReadonlyArray<Cookie> => {
  const byName = new Map(jar.map((cookie) => [cookie.name, cookie]))
  for (const line of [setCookie].flat()) {
    for (const cookie of Object.values(Cookies.fromSetCookie(line).cookies)) {
      const { name, valueEncoded: value } = cookie
      if (name.length + value.length > MAX_COOKIE_SIZE || !FIELD_VALUE.test(name + value)) continue
      byName.set(name, { name, value, expires: expiryOf(cookie, now) })
    }
  }
  return [...byName.values()].filter(({ expires = Infinity }) => expires > now).slice(-MAX_COOKIES)
}

/** The `Cookie` header. Where the caller's own header has a cookie of the same name, the caller's wins. */
export const cookieHeader = (jar: ReadonlyArray<Cookie>, own: string | undefined, now: number): string => {
  const taken = new Set(own?.split(";").map((pair) => pair.split("=")[0]?.trim()))
  const pairs = jar
    .filter(({ name, expires = Infinity }) => expires > now && !taken.has(name))
    .map(({ name, value }) => `${name}=${value}`)
  return (own ? [own, ...pairs] : pairs).join("; ")
}
