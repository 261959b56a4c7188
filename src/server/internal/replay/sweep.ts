/** Removes what has expired from a log in a durable store. Any replica may, and several at once. */
import { Effect, Option, Result } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { Archive } from "./archiver.ts"
import { headFormat, headIdIn } from "./format.ts"
import type { LogRecords } from "./logRecord.ts"

/** A claim brings each record's value, which may have a megabyte. */
const BATCH = 64
const CONCURRENCY = 4

/** A record that is claimed and not removed comes up again after `holdTimeToLive`. */
const sweepBatch = Effect.fnUntraced(function* ({ store, space, holdTimeToLive }: Archive, log: LogRecords) {
  const claimed = yield* store.claim({ space, limit: BATCH, timeToLive: holdTimeToLive })
  const { time } = yield* log.read
  const remove = ({ id, version }: SessionStore.Record) => store.remove({ space, id, version })
  const heads = claimed.flatMap((record) => {
    const head = headIdIn(record.id) ? undefined : Result.getOrUndefined(headFormat.decode(record.value))
    const expiresAt = head?.expiresAt ?? -1
    return head && expiresAt <= time ? [{ record, expiresAt }] : []
  })
  if (heads.length > 0) yield* log.raiseHorizon(Math.max(...heads.map(({ expiresAt }) => expiresAt)))
  yield* Effect.forEach(heads, ({ record }) => remove(record), { concurrency: CONCURRENCY, discard: true })
  for (const record of claimed) {
    const owner = headIdIn(record.id)
    if (owner && Option.isNone(yield* store.read({ space, id: owner }))) yield* remove(record)
  }
  return claimed.length
})

export const sweepStore = (archive: Archive, log: LogRecords): Effect.Effect<void, StoreError> =>
  Effect.asVoid(Effect.repeat(sweepBatch(archive, log), { while: (count) => count === BATCH }))
