/** What a pool and a host say to each other so that a request runs exactly once. `docs/replay.md` has the argument. */
import { Predicate, Schema } from "effect"

/** The member of `_meta` that holds the key of a request, an ask or a cancellation. */
export const KEY = "mcp-sessions/key"

/** The member of `_meta` that holds an `Advertisement`, in the result of a handshake or of an ask. */
export const ADVERTISEMENT = "mcp-sessions/replay"

/**
 * The method that asks for a key's outcome. Its parameter `after` says how many of the call's messages the asker has. Its
 * result has the call's `response`, or none if the outcome is unknown.
 */
export const ASK = "mcp-sessions/outcome"

/** The status of an `Unrun`. No tool can choose it. */
export const UNRUN_STATUS = 409

const Advertisement = Schema.Struct({
  log: Schema.String.check(Schema.isPattern(/^[\w-]{1,64}$/)),
  /** In milliseconds. */
  timeToLive: Schema.Finite.check(Schema.isGreaterThan(0)),
  /** By the log's clock, in epoch milliseconds. */
  time: Schema.Finite
})

export type Advertisement = typeof Advertisement.Type

export const isAdvertisement: (input: unknown) => input is Advertisement = Schema.is(Advertisement)

/** The body by which a host says that no request with the key `unrun` has run, or will. */
export interface Unrun {
  readonly unrun: string
  /** Absent if replay is off. */
  readonly advertisement?: Advertisement | undefined
  /** The log has no room for another key now. */
  readonly isFull?: boolean | undefined
}

export interface Key {
  readonly text: string
  readonly log: string
  /** By the log's clock. */
  readonly expiresAt: number
}

const KEY_PATTERN = /^([\w-]{1,64})\.(\d{1,15})\.[\w-]{16,64}$/

export const formatKey = (log: string, expiresAt: number, random: string): string =>
  `${log}.${Math.min(Math.max(Math.round(expiresAt), 0), 1e15 - 1)}.${random}`

export const parseKey = (text: unknown): Key | undefined => {
  const match = Predicate.isString(text) ? KEY_PATTERN.exec(text) : null
  return match ? { text: match[0], log: match[1] as string, expiresAt: Number(match[2]) } : undefined
}
