/** Checks an identity, and says which session it means. */
import { Predicate, Result } from "effect"
import { CREDENTIALS, type HeaderMap, readHeaders } from "../../protocol/headers.ts"
import type { Identity } from "../Identity.ts"

export interface Checked {
  /** A copy, for callbacks. */
  readonly identity: Identity
  readonly headers: HeaderMap
}

const MAX_NAME = 4096
const PARTS = ["principal", "conversation", "headers", "sessionId"]

const TRACE_HEADER =
  /^(traceparent|tracestate|baggage|b3|sentry-trace|uber-trace-id|newrelic|(x-)?(request|correlation|trace)-id|x-(b3|datadog)-.*|x-amzn-trace-id|x-cloud-trace-context|x-ms-client-request-id)$/

const isName = (value: unknown): boolean => typeof value === "string" && value !== "" && value.length <= MAX_NAME

export const checkIdentity = (input: unknown, canAttach: boolean): Result.Result<Checked, string> => {
  const given = input === undefined ? {} : input
  if (!Predicate.isObject(given)) return Result.fail("an identity must be an object")
  const stranger = Object.keys(given).find((part) => !PARTS.includes(part))
  if (stranger !== undefined) {
    return Result.fail(`an identity has no ${JSON.stringify(stranger)}; its parts are ${PARTS.join(", ")}`)
  }
  const empty = ["principal", "conversation"].find((part) => part in given && !isName(given[part]))
  if (empty) return Result.fail(`${empty} must be a string of 1 to ${MAX_NAME} characters, or left out`)
  const { principal, conversation, sessionId } = given as Identity
  if (sessionId !== undefined) {
    if (!canAttach) return Result.fail("a sessionId needs a Streamable HTTP endpoint with sessions")
    if (!isName(sessionId) || !/^[\x21-\x7e]+$/.test(sessionId)) {
      return Result.fail(`sessionId must be 1 to ${MAX_NAME} visible ASCII characters`)
    }
  }
  const identity: Identity = {
    ...given,
    ...(principal !== undefined && { principal }),
    ...(conversation !== undefined && { conversation })
  }
  return Result.map(readHeaders(given.headers), (headers) => ({ identity, headers }))
}

/** What every key of a principal, and no other key, starts with. */
export const principalPrefix = (principal: string | undefined): string => `[${JSON.stringify(principal ?? null)},`

type Keyed = ReadonlyArray<readonly [name: string, value: string]>

/** JSON, so that no choice of text can make two identities meet. It holds credentials: never show it. */
export const keyOf = (identity: Identity, headers: HeaderMap, ignored: ReadonlySet<string>): string => {
  const { principal, conversation, sessionId } = identity
  const keyed: Keyed = Object.entries(headers)
    .filter(([name]) =>
      CREDENTIALS.has(name) ? principal === undefined : !ignored.has(name) && !TRACE_HEADER.test(name)
    )
    .sort(([a], [b]) => (a < b ? -1 : 1))
  return JSON.stringify([principal, conversation, sessionId, keyed])
}

/** The headers in which two keys differ, if they differ in nothing else. */
export const differingHeaders = (a: string, b: string): ReadonlyArray<string> => {
  const [left, right] = [a, b].map((key) => JSON.parse(key) as [unknown, unknown, unknown, Keyed])
  if (!left || !right || [0, 1, 2].some((part) => left[part] !== right[part])) return []
  const values = new Map(left[3])
  return right[3].filter(([name, value]) => values.has(name) && values.get(name) !== value).map(([name]) => name)
}
