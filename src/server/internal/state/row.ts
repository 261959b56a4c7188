import { Effect, Option, Result } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import type { Tracked } from "../../../core/internal/reaper/reaping.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { fail, hostError } from "../failures.ts"
import { format, type HostRecord } from "./records.ts"

/** Where records are kept. */
export interface Table {
  readonly store: SessionStore.Service
  readonly space: string
  /** The deadline of a record that waits for the reaper: after it, another replica takes over. */
  readonly holdTimeToLive: number
  readonly onError: (error: StoreError) => Effect.Effect<void>
}

/** Each round lost is another replica's write, and a record sees only a few in its life. */
const MAX_ROUNDS = 8

const stored = <A>(table: Table, operation: Effect.Effect<A, StoreError>): Effect.Effect<A, HostError> =>
  Effect.mapError(Effect.tapError(operation, table.onError), () => hostError("store"))

const read = Effect.fnUntraced(function* (table: Table, id: string) {
  const found = yield* stored(table, table.store.read({ space: table.space, id }))
  if (Option.isNone(found)) return yield* fail("gone")
  const decoded = format.decode(found.value.value)
  if (Result.isSuccess(decoded)) return { ...found.value, record: decoded.success }
  yield* table.onError(decoded.failure)
  // A newer replica may be able to serve it. A corrupt one is of no use to any, and its client had better start anew.
  return yield* fail(decoded.failure.reason === "corrupt" ? "gone" : "store")
})

/**
 * One record, as this process last saw it. Every change is conditional on the version, and a record that has ended or
 * been claimed is dead for good: so a change that succeeds also proves that the record was alive.
 */
export class Row {
  readonly key: string
  record: HostRecord
  /** Absent when nothing is tracked. */
  private readonly table: Table | undefined
  private readonly timeToLive: number
  /** Absent until it is first saved. */
  private version: string | undefined
  private dead = false
  /** Dead by this process's own write, which makes it this process's to hand to the reaper. */
  private buried = false

  constructor(table: Table | undefined, key: string, record: HostRecord, timeToLive: number) {
    this.table = table
    this.key = key
    this.record = record
    this.timeToLive = timeToLive
  }

  /** A record that has neither ended nor been claimed. */
  static load(
    table: Table,
    key: string,
    timeToLive: number
  ): Effect.Effect<{ readonly row: Row; readonly expired: boolean }, HostError> {
    return Effect.flatMap(read(table, key), ({ record, version, claimed, expired }) => {
      if (record.ended || claimed) return fail("gone")
      const row = new Row(table, key, record, timeToLive)
      row.version = version
      return Effect.succeed({ row, expired })
    })
  }

  get isSaved(): boolean {
    return this.version !== undefined
  }

  get isBuried(): boolean {
    return this.buried
  }

  /** For the reaper, once it is saved. */
  get tracked(): Tracked {
    return { id: this.key, value: format.encode(this.record), version: this.version ?? "" }
  }

  /** Moves the deadline later, and catches up with what other replicas have written. */
  extend(timeToLive = this.timeToLive): Effect.Effect<void, HostError> {
    return this.untilCurrent(false, ({ store, space }) =>
      this.version === undefined
        ? Effect.succeed(true)
        : store.extend({ space, id: this.key, version: this.version, timeToLive })
    )
  }

  /** `change` may run again, on a newer record. Only a holder may write to a dead record, which stays dead. */
  save(change: (record: HostRecord) => HostRecord, evenIfDead = false): Effect.Effect<void, HostError> {
    if (!this.table) {
      return Effect.sync(() => {
        this.record = change(this.record)
      })
    }
    return this.untilCurrent(evenIfDead, ({ store, space, holdTimeToLive }) => {
      const { version } = this
      const record = change(this.record)
      const dead = this.dead || record.ended === true
      const timeToLive = dead ? holdTimeToLive : this.timeToLive
      const input = { space, id: this.key, value: format.encode(record), timeToLive }
      return Effect.map(version === undefined ? store.create(input) : store.write({ ...input, version }), (written) => {
        if (Option.isNone(written)) return false
        this.record = record
        this.version = written.value
        this.dead = this.buried = dead
        return true
      })
    })
  }

  private untilCurrent(
    evenIfDead: boolean,
    attempt: (table: Table) => Effect.Effect<boolean, StoreError>
  ): Effect.Effect<void, HostError> {
    const { table } = this
    if (!table) return Effect.void
    return Effect.gen({ self: this }, function* () {
      for (let round = 0; round < MAX_ROUNDS; round++) {
        if (this.dead && !evenIfDead) return yield* fail("gone")
        const { version } = this
        if (yield* stored(table, attempt(table))) return
        const current = yield* read(table, this.key)
        // A write of our own that finished meanwhile is newer than what was read.
        if (this.version !== version) continue
        this.record = current.record
        this.version = current.version
        this.dead = current.claimed || current.record.ended === true
        this.buried = false
      }
      return yield* fail("store")
    })
  }
}
