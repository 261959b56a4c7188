import { randomUUID } from "node:crypto"
import { Effect, Latch, Option, Result, Schedule, type Scope } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import * as Reaping from "../../../core/internal/reaper/reaping.ts"
import { boundedStore } from "../../../core/internal/store/boundedStore.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { Settings } from "../settings.ts"
import { settle } from "../settle.ts"
import type { Telemetry } from "../telemetry.ts"
import * as Holds from "./holds.ts"
import { format, type HostRecord, isId, type Kind, keyOf, spaceOf } from "./records.ts"
import { Row, type Table } from "./row.ts"

/** A host's records, and the reaper that works them off. */
export interface Ledger {
  readonly settings: Settings
  readonly supervisor: Supervisor
  readonly telemetry: Telemetry
  readonly reaping: Reaping.Reaping
  /** Present only with a durable store. */
  readonly holds: Holds.Holds | undefined
  /** How long a kind of record lasts after its last sign of life. */
  readonly timeToLive: (kind: Kind) => number
  /** A record that is not saved yet. */
  readonly draft: (kind: Kind, id: string, record: HostRecord) => Row
  /** A live record of this principal's, from a durable store. */
  readonly load: (kind: Kind, id: string, principal: string | undefined) => Effect.Effect<Row, HostError>
  /** Hands a record to the reaper. */
  readonly orphan: (row: Row) => void
  /** Goes on with a write in the background, until the store has answered it. */
  readonly persist: (write: Effect.Effect<void, HostError>) => void
  readonly running: Running
}

/** The records whose conversations a handler or `create` is using in this process. */
class Running {
  readonly keys = new Set<string>()
  readonly none = Latch.makeUnsafe(true)

  set(key: string, running: boolean): void {
    if (running) this.keys.add(key)
    else this.keys.delete(key)
    if (this.keys.size === 0) this.none.openUnsafe()
    else this.none.closeUnsafe()
  }
}

export const make = Effect.fnUntraced(function* (
  settings: Settings,
  given: Option.Option<SessionStore.Service>,
  supervisor: Supervisor,
  telemetry: Telemetry
): Effect.fn.Return<Ledger, never, Scope.Scope> {
  const store = Option.isSome(given)
    ? boundedStore(given.value, settings.storeTimeout)
    : yield* Effect.orDie(SessionStore.makeMemory({ capacity: Infinity }))
  const { durable } = store
  const { holdTimeToLive } = settings.reaper
  // Without a durable store no other host may touch these records, even one that shares the store and the namespace.
  const namespace = (durable && settings.namespace) || randomUUID()
  const table: Table = { store, space: spaceOf(namespace, "records"), holdTimeToLive, onError: telemetry.storeFailed }
  const holds = durable ? yield* Holds.make({ ...table, space: spaceOf(namespace, "holds") }) : undefined
  const remove = settings.deleteOrphans ? settings.conversations.delete : undefined
  const running = new Running()

  const deletion = ({ conversation, principal }: HostRecord): Effect.Effect<void, unknown> => {
    if (!conversation || !remove) return Effect.void
    const { id, data } = conversation
    return Effect.map(
      settle(() => remove({ id, principal, data })),
      () => telemetry.conversation("deleted", { id, principal })
    )
  }

  const reaping = yield* Reaping.make({
    ...settings.reaper,
    name: settings.name,
    store,
    space: table.space,
    isSharedStore: durable,
    deletion: ({ value }) => Result.map(format.decode(value), deletion),
    inUse: (key): Effect.Effect<boolean, StoreError> =>
      holds && !running.keys.has(key) ? holds.isHeld(key) : Effect.succeed(running.keys.has(key))
  })

  const timeToLive = (kind: Kind): number => (kind === "request" ? holdTimeToLive : settings.idleTimeToLive)

  return {
    settings,
    supervisor,
    telemetry,
    reaping,
    holds,
    running,
    timeToLive,
    draft: (kind, id, record) => {
      const tracked = remove !== undefined || (durable && isResumable(kind))
      return new Row(tracked ? table : undefined, keyOf(kind, id), record, timeToLive(kind))
    },
    load: (kind, id, principal) =>
      durable && isId(id)
        ? Effect.flatMap(Row.load(table, keyOf(kind, id), timeToLive(kind)), ({ row, expired }) => {
            if (row.record.principal !== principal) return fail("gone")
            return expired
              ? Effect.flatMap(reaping.inDoubt, (doubt) => fail(doubt ? "store" : "gone"))
              : Effect.succeed(row)
          })
        : fail("gone"),
    orphan: (row) => {
      if (row.isSaved) reaping.add(row.tracked)
    },
    persist: (write) => {
      const schedule = Schedule.spaced(holdTimeToLive / 15)
      supervisor.fork("session", Effect.retry(write, { while: ({ reason }) => reason === "store", schedule }))
    }
  }
})

/** Whether a client can come back to it, and so to another process. */
export const isResumable = (kind: Kind): boolean => kind === "session" || kind === "conversation"
