/**
 * Notices that a durable store has been emptied, and records again as orphans what this process still knows of.
 *
 * A missing record proves nothing, since another process may have reaped it. So each space has a marker that nobody
 * removes: when its version changes, the store has lost its data.
 */
import { Effect, Option, Semaphore } from "effect"
import type { StoreError } from "../../Errors.ts"
import type { SessionStore } from "../../SessionStore.ts"

const MARKERS = "v1/markers"
const WRITES_AT_A_TIME = 16

/** What this process knows of a record. */
export interface Copy {
  readonly id: string
  readonly value: string
}

export interface SalvageOptions {
  readonly name: string
  readonly store: SessionStore.Service
  readonly space: string
  readonly timeToLive: number
  /** The most copies that `remember` keeps. */
  readonly limit: number
  /** Called when the store is found emptied. Gives the records that this process has in hand. */
  readonly onEmptied: () => Iterable<Copy>
  /** Gives the value with which a lost record is written again. */
  readonly asOrphan: (value: string) => string
  readonly onSalvaged: (record: Copy & { readonly version: string }) => void
}

export interface Salvage {
  /** Keeps the copy of a record that this process lets go of, until a check has shown that the store had it then. */
  readonly remember: (copy: Copy) => void
  /** If the store fails, the next check goes on where this one stopped. */
  readonly check: Effect.Effect<void>
}

export const makeSalvage = (options: SalvageOptions): Salvage => {
  const { name, store, space, timeToLive } = options
  const marker = { space: MARKERS, id: space }
  const remembered = new Set<Copy>()
  /** The values to write again, by id. */
  const lost = new Map<string, string>()
  let markerVersion: string | undefined

  /** Gives nothing if another process has just created the marker. */
  const readOrCreateMarker: Effect.Effect<Option.Option<string>, StoreError> = Effect.flatMap(
    store.read(marker),
    Option.match({
      onSome: ({ version }) => Effect.succeedSome(version),
      onNone: () => store.create({ ...marker, value: "{}", timeToLive: Infinity })
    })
  )

  /** A record that exists is newer than the loss, or has been salvaged by another process. */
  const writeAgain = Effect.fnUntraced(function* ([id, value]: readonly [string, string]) {
    const version = yield* store.create({ space, id, value, timeToLive })
    lost.delete(id)
    if (Option.isSome(version)) options.onSalvaged({ id, value, version: version.value })
  })

  const check = Effect.gen(function* () {
    const covered = [...remembered]
    const found = yield* Effect.repeat(readOrCreateMarker, { until: Option.isSome, times: 1 })
    if (Option.isNone(found)) return
    if (markerVersion !== undefined && markerVersion !== found.value) {
      for (const { id, value } of [...remembered, ...options.onEmptied()]) lost.set(id, options.asOrphan(value))
      yield* Effect.logWarning(
        `${name}: the store has lost its records, as after a flush or a restart without persistence. ` +
          `Those among the ${lost.size} that this process knows of will be deleted. The others never will be.`
      )
    }
    markerVersion = found.value
    for (const copy of covered) remembered.delete(copy)
    yield* Effect.forEach([...lost], writeAgain, { concurrency: WRITES_AT_A_TIME, discard: true })
  })

  return {
    remember: (copy) => {
      if (remembered.size < options.limit) remembered.add(copy)
    },
    check: Effect.ignore(Semaphore.makeUnsafe(1).withPermits(1)(check))
  }
}
