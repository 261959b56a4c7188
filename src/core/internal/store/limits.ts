/** The limits that every `SessionStore` shares, so that what works on one works on all. */
import { Duration, Effect } from "effect"
import { StoreError } from "../../Errors.ts"

/** Escaped, a space and an id of this length still fit in an entry of a PostgreSQL index. */
const MAX_KEY_LENGTH = 256
const MAX_VALUE_BYTES = 1024 * 1024
/** Some 30,000 years stand in for infinity, so that a deadline is an exact integer in every engine. */
const FOREVER = 1e15

const tooLong = (part: string, limit: string): Effect.Effect<never, StoreError> =>
  Effect.fail(new StoreError({ reason: "limit", message: `A record's ${part} is longer than ${limit}. Shorten it.` }))

export const checkSize = (record: {
  readonly space: string
  readonly id: string
  readonly value: string
}): Effect.Effect<void, StoreError> => {
  if (record.space.length > MAX_KEY_LENGTH) return tooLong("space (its namespace)", `${MAX_KEY_LENGTH} characters`)
  if (record.id.length > MAX_KEY_LENGTH) return tooLong("id", `${MAX_KEY_LENGTH} characters`)
  return Buffer.byteLength(record.value) > MAX_VALUE_BYTES ? tooLong("value", `${MAX_VALUE_BYTES} bytes`) : Effect.void
}

/** A time to live, in whole milliseconds. */
export const toMillis = (timeToLive: Duration.Input): number =>
  Math.max(-FOREVER, Math.min(Math.ceil(Duration.toMillis(timeToLive)), FOREVER))

/** The `limit` of a claim or list, as a whole number that no engine reads as "all". */
export const toCount = (limit: number): number => (limit >= 1 ? Math.min(Math.floor(limit), 2 ** 30) : 0)
