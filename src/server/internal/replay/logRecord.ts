/** The id and the horizon of a log in a durable store, which all replicas share in one record. */

import { createHash, randomUUID } from "node:crypto"
import { Effect, Option } from "effect"
import { StoreError } from "../../../core/Errors.ts"
import { monotonicMillis } from "../../../core/internal/monotonic.ts"
import { compareAndSwap } from "../../../core/internal/store/compareAndSwap.ts"
import type { Stamp } from "../../../core/internal/store/contract.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import { LOG, logFormat } from "./format.ts"
import type { Standing } from "./verdicts.ts"

/** A host's part of a store. */
export interface Space {
  readonly store: SessionStore.Service
  readonly space: string
}

interface NewRecord {
  readonly id: string
  readonly value: string
  readonly timeToLive: number
}

export interface LogRecords {
  readonly read: Effect.Effect<Standing, StoreError>
  /** As last read, with the time moved on. */
  readonly estimate: () => Standing | undefined
  /** Creates a record unless it exists, and reads the standing after that. */
  readonly create: (
    record: NewRecord
  ) => Effect.Effect<{ readonly version: string | undefined; readonly standing: Standing }, StoreError>
  readonly raiseHorizon: (to: number) => Effect.Effect<void, StoreError>
}

const unsettled = (): Effect.Effect<never, StoreError> =>
  Effect.fail(new StoreError({ reason: "unavailable", message: "The record of the replay log keeps changing." }))

export const makeLogRecords = ({ store, space }: Space, { clock }: Supervisor): LogRecords => {
  const elapsed = (): number => monotonicMillis(clock)
  let latest: { readonly standing: Standing; readonly at: number; readonly source: string } | undefined

  const createStamped = (record: NewRecord): Effect.Effect<Stamp, StoreError> =>
    store.createStamped?.({ ...record, space, witness: LOG }) ??
    Effect.flatMap(store.create({ ...record, space }), (version) =>
      Effect.map(store.read({ space, id: LOG }), (found) => ({
        version,
        witness: Option.map(found, ({ value }) => value),
        time: clock.currentTimeMillisUnsafe()
      }))
    )

  const standingOf = (value: string, { time, epoch, mayBeLost }: Stamp): Effect.Effect<Standing, StoreError> =>
    Effect.map(Effect.fromResult(logFormat.decode(value)), ({ id, horizon }) => {
      const isLossless = store.lossless === true && !mayBeLost
      // A replica that syncs its keys must not vouch for those of one that does not, so the two have different ids.
      const source = JSON.stringify([id, epoch, isLossless])
      const digest =
        latest?.source === source
          ? latest.standing.id
          : createHash("sha256").update(source).digest("base64url").slice(0, 16)
      // After a clock has stepped back, new keys must still expire beyond the horizon.
      const standing = { id: digest, time: Math.max(time, horizon), horizon, isLossless }
      latest = { standing, at: elapsed(), source }
      return standing
    })

  /** Gives nothing if it must be repeated: a SQL statement may not see the record that it creates, or one that it waited for. */
  const readOnce = Effect.suspend(() => {
    const value = logFormat.encode({ id: randomUUID(), horizon: -1 })
    return Effect.flatMap(createStamped({ id: LOG, value, timeToLive: Infinity }), (stamp) =>
      Option.isSome(stamp.witness) ? Effect.asSome(standingOf(stamp.witness.value, stamp)) : Effect.succeedNone
    )
  })
  const orUnsettled = <A>(attempt: Effect.Effect<Option.Option<A>, StoreError>): Effect.Effect<A, StoreError> =>
    Effect.flatMap(compareAndSwap(attempt), Option.match({ onNone: unsettled, onSome: Effect.succeed }))
  const read = orUnsettled(readOnce)

  const estimate = (): Standing | undefined =>
    latest && { ...latest.standing, time: latest.standing.time + elapsed() - latest.at }

  const create: LogRecords["create"] = Effect.fnUntraced(function* (record) {
    // A store that may lose writes never says "did not run", so its standing is not read again. The clock rejects expired keys.
    if (!store.createStamped && store.lossless !== true) {
      const version = Option.getOrUndefined(yield* store.create({ ...record, space }))
      return { version, standing: estimate() ?? (yield* read) }
    }
    const stamp = yield* createStamped(record)
    const standing = yield* Option.isSome(stamp.witness) ? standingOf(stamp.witness.value, stamp) : read
    return { version: Option.getOrUndefined(stamp.version), standing }
  })

  const tryToRaise = Effect.fnUntraced(function* (horizon: number) {
    const found = yield* store.read({ space, id: LOG })
    // The next log record will have another id, so no key of today will count.
    if (Option.isNone(found)) return Option.some(undefined)
    const record = yield* Effect.fromResult(logFormat.decode(found.value.value))
    if (record.horizon >= horizon) return Option.some(undefined)
    const value = logFormat.encode({ id: record.id, horizon })
    return Option.asVoid(
      yield* store.write({ space, id: LOG, version: found.value.version, value, timeToLive: Infinity })
    )
  })

  return { read, estimate, create, raiseHorizon: (to) => orUnsettled<void>(tryToRaise(to)) }
}
