import { Predicate } from "effect"
import { CREDENTIALS, type HeaderMap } from "../../protocol/headers.ts"

/** Shorter values, such as `1` or `true`, would blank out ordinary words. */
const MIN_LENGTH = 4

/** How a server may quote a value: as it is, in JSON, in a form or in a URL. */
const formsOf = (secret: string): Array<string> => {
  const json = JSON.stringify(secret).slice(1, -1)
  const form = new URLSearchParams({ "": secret }).toString().slice(1)
  const url = encodeURIComponent(Buffer.from(secret).toString())
  return [secret, json, json.replaceAll("/", "\\/"), form, url, url.replaceAll("%2F", "/")]
}

/** Blanks out each secret, also where it was escaped. */
export const mask = (text: string, secrets: Iterable<string | undefined>): string => {
  const forms = [...secrets].flatMap((secret) => (secret && secret.length >= MIN_LENGTH ? formsOf(secret) : []))
  return [...new Set(forms)]
    .sort((a, b) => b.length - a.length)
    .reduce((masked, form) => masked.replaceAll(form, "***"), text)
}

/** `mask` for each name and string in a JSON value. What cannot be copied is dropped. */
export const maskJson = (data: unknown, secrets: ReadonlyArray<string | undefined>): unknown => {
  try {
    return JSON.parse(JSON.stringify(data), (_, value) => {
      if (typeof value === "string") return mask(value, secrets)
      if (!Predicate.isObject(value)) return value
      return Object.fromEntries(Object.entries(value).map(([name, each]) => [mask(name, secrets), each]))
    })
  } catch {
    return undefined
  }
}

/** What a server might quote back: whole values, the token after a scheme, and single cookies. */
export const secretsOf = (headers: HeaderMap): Array<string> =>
  Object.entries(headers)
    .filter(([name]) => CREDENTIALS.has(name) || !/^(accept|content-|user-agent|mcp-)/.test(name))
    .flatMap(([name, value]) =>
      name === "cookie"
        ? value.split(";").map((pair) => pair.slice(pair.indexOf("=") + 1).trim())
        : [value, value.slice(value.indexOf(" ") + 1)]
    )

const SECRET_NAME = /key|token|secret|pass|pwd|credential|auth|cookie|private|dsn|(^|_)pat$/i
const URL_WITH_SECRET = /:\/\/[^/\s]*@|:\/\/[^?\s]*\?/

/** The values of the variables that are named like a credential, or are a URL with a user or a query. */
export const likelySecretsIn = (env: Readonly<Record<string, string>>): Array<string> =>
  Object.entries(env).flatMap(([name, value]) => (SECRET_NAME.test(name) || URL_WITH_SECRET.test(value) ? value : []))

/** A server's text, made fit for one line of a message. */
export const excerpt = (text: string, length = 300): string => {
  const line = text
    .slice(0, length * 4)
    .replace(/[\p{Cc}\s]+/gu, " ")
    .trim()
  return line.length > length ? `${line.slice(0, length)}…` : line
}
