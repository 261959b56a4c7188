/** Checks an identity, and says which session it means. */
import { Predicate, Result } from "effect"
import { CREDENTIALS, type HeaderMap, readHeaders } from "../../../protocol/headers.ts"
import { RequestError } from "../../../transport/Failures.ts"
import type { Identity } from "../../Identity.ts"
import type { Settings } from "../settings.ts"

export interface CheckedIdentity {
  /** A copy, for callbacks. */
  readonly identity: Identity
  /** `identity.headers`, checked. */
  readonly ownHeaders: HeaderMap
}

/** An identity with all of its headers, at one moment. */
export interface ResolvedIdentity extends CheckedIdentity {
  /** Names its session: see `keyOf`. */
  readonly key: string
  /** The headers from the endpoint, the provider and the identity, and the call's own credentials. */
  readonly presented: HeaderMap
  /** `presented`, with what refreshes and OAuth put in. */
  readonly headers: HeaderMap
  /** How many refreshes had finished in the pool when `headers` were read. */
  readonly epoch: number
}

/** The `key` of an identity that stands for all of a principal's sessions, as at logout. */
export const ANY_KEY = ""

const MAX_NAME = 4096
const PARTS = ["principal", "conversation", "headers", "sessionId"]

const TRACE_HEADER =
  /^(traceparent|tracestate|baggage|b3|sentry-trace|uber-trace-id|newrelic|(x-)?(request|correlation|trace)-id|x-(b3|datadog)-.*|x-amzn-trace-id|x-cloud-trace-context|x-ms-client-request-id)$/

const isName = (value: unknown): boolean => typeof value === "string" && value !== "" && value.length <= MAX_NAME

export const identityError = (name: string, problem: string): RequestError =>
  new RequestError({ reason: "identity", message: `${name}: ${problem}.` })

/** Whether `a` and `b` have the same values for the headers that `names` has. */
export const agreeIn = (names: HeaderMap, a: HeaderMap, b: HeaderMap): boolean =>
  Object.keys(names).every((header) => a[header] === b[header])

export const readIdentity = (input: unknown, canAttach: boolean): Result.Result<CheckedIdentity, string> => {
  const given = input === undefined ? {} : input
  if (!Predicate.isObject(given)) return Result.fail("an identity must be an object")
  const unknown = Object.keys(given).find((part) => !PARTS.includes(part))
  if (unknown !== undefined) {
    return Result.fail(`an identity has no ${JSON.stringify(unknown)}; its parts are ${PARTS.join(", ")}`)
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
  return Result.map(readHeaders(given.headers), (ownHeaders) => ({ identity, ownHeaders }))
}

export const checkIdentity = (
  { name, connector }: Pick<Settings, "name" | "connector">,
  input: unknown
): Result.Result<CheckedIdentity, RequestError> =>
  Result.mapError(readIdentity(input, connector.kind === "http" && connector.protocol !== "modern"), (problem) =>
    identityError(name, problem)
  )

/** What every key of a principal, and no other key, starts with. */
export const principalPrefix = (principal: string | undefined): string => `[${JSON.stringify(principal ?? null)},`

/** Whose credentials and `env` a caller has: its principal's, or without a principal, its session key's. */
export const ownerOf = ({ identity: { principal }, key }: ResolvedIdentity): string =>
  principal === undefined ? key : principalPrefix(principal)

type Keyed = ReadonlyArray<readonly [name: string, value: string]>

/** The key of a session. It is JSON, so that no two identities can have one key. It holds credentials: never show it. */
export const keyOf = (identity: Identity, headers: HeaderMap, ignored: ReadonlySet<string>): string => {
  const { principal, conversation, sessionId } = identity
  const keyed: Keyed = Object.entries(headers)
    .filter(([name]) =>
      CREDENTIALS.has(name) ? principal === undefined : !ignored.has(name) && !TRACE_HEADER.test(name)
    )
    .sort(([a], [b]) => (a < b ? -1 : 1))
  return JSON.stringify([principal, conversation, sessionId, keyed])
}

export const withoutTraceHeaders = (headers: HeaderMap): Keyed =>
  Object.entries(headers).filter(([name]) => !TRACE_HEADER.test(name))

let unpooled = 0

/** Without pooling, each borrow has a key of its own. */
export const unpooledKey = (key: string): string => `${key}${++unpooled}`

const pooledKey = (unique: string): string => unique.slice(0, unique.lastIndexOf("]") + 1)

/** The parts of a key that may be shown. */
export const namesOfKey = (unique: string): Record<"principal" | "conversation", string | undefined> => {
  const [principal, conversation] = JSON.parse(pooledKey(unique)) as Array<string | null>
  return { principal: principal ?? undefined, conversation: conversation ?? undefined }
}

/** What `close` and `closeAll` find a session by: its key as `keyOf` gave it, and its `principalPrefix`. */
export const tagsOfKey = (unique: string): ReadonlyArray<string> => [
  pooledKey(unique),
  principalPrefix(namesOfKey(unique).principal)
]

/** The headers in which two keys differ, if they differ in nothing else. */
export const differingHeaders = (a: string, b: string): ReadonlyArray<string> => {
  const [left, right] = [a, b].map((key) => JSON.parse(key) as [unknown, unknown, unknown, Keyed])
  if (!left || !right || [0, 1, 2].some((part) => left[part] !== right[part])) return []
  const values = new Map(left[3])
  return right[3].filter(([name, value]) => values.has(name) && values.get(name) !== value).map(([name]) => name)
}
