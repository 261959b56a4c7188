import { Predicate, Redacted, Result } from "effect"

/** Checked headers, with names in lower case. */
export type HeaderMap = Readonly<Record<string, string>>

export const CREDENTIALS: ReadonlySet<string> = new Set(["authorization", "cookie", "x-api-key"])

/** Sent unless the user gives one, because firewalls refuse requests that have none. */
export const USER_AGENT = "mcp-sessions"

const MAX_SIZE = 64 * 1024
export const TOKEN = /^[!#$%&'*+.^_`|~0-9a-z-]+$/i
export const FIELD_VALUE = /^[\t\x20-\x7e\x80-\xff]*$/
const OWNED = new Set([
  "connection",
  "content-length",
  "expect",
  "keep-alive",
  "last-event-id",
  "transfer-encoding",
  "upgrade"
])

export const reveal = (value: unknown): unknown => (Redacted.isRedacted(value) ? Redacted.value(value) : value)

const entriesOf = (input: unknown): Iterable<readonly [string, unknown]> | undefined => {
  // The first mention of `Headers` makes Node load all of its `fetch`, so a plain object must not get that far.
  if (Predicate.isIterable(input)) return input instanceof Headers ? input : undefined
  return Predicate.isObject(input) && !Predicate.isPromiseLike(input) ? Object.entries(input) : undefined
}

/** Checks a user's headers. A refusal names the header, never its value. */
export const readHeaders = (input: unknown): Result.Result<HeaderMap, string> => {
  const entries = entriesOf(input ?? {})
  if (!entries) return Result.fail("headers must be an object of strings")
  const headers: Record<string, string> = {}
  let size = 0
  for (const [given, wrapped] of entries) {
    const name = given.toLowerCase()
    const value = reveal(wrapped)
    if (!TOKEN.test(given) || name === "__proto__") return Result.fail("a header name is not a valid HTTP token")
    if (name === "mcp-session-id") return Result.fail("the pool sets Mcp-Session-Id; to attach, give a sessionId")
    if (OWNED.has(name)) return Result.fail(`the transport sets the header ${name}; leave it out`)
    if (typeof value !== "string") return Result.fail(`the header ${name} must be a string`)
    if (Object.hasOwn(headers, name)) return Result.fail(`the header ${name} is given twice`)
    size += name.length + value.length
    if (size > MAX_SIZE) return Result.fail(`the headers exceed ${MAX_SIZE} bytes`)
    // A token that was read from a file ends with a line break, which `fetch` drops too.
    const text = FIELD_VALUE.test(value) ? value : value.trim()
    if (!FIELD_VALUE.test(text)) {
      return Result.fail(`the header ${name} has a line break, or another character that HTTP cannot carry`)
    }
    headers[name] = text
  }
  return Result.succeed(headers)
}
