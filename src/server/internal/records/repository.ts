import { randomUUID } from "node:crypto"
import { Effect, Latch, Option, Result, Schedule, type Scope } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { runCallback } from "../../../core/internal/callback.ts"
import * as Reaping from "../../../core/internal/reaper/reaping.ts"
import type { Copy } from "../../../core/internal/reaper/salvage.ts"
import { boundedStore } from "../../../core/internal/store/boundedStore.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Timers } from "../../../core/internal/timers.ts"
import { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { CommonSettings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { makeContact } from "./contact.ts"
import { type Custody, makeCustody } from "./custody.ts"
import { format, type HostRecord, isId, type Kind, keyOf, spaceOf } from "./format.ts"
import { type Heartbeat, makeHeartbeat } from "./heartbeat.ts"
import { makeHolds } from "./holds.ts"
import { Reservations } from "./reservation.ts"
import { type RecordPolicy, type RecordSpace, readRecord, StoredRecord } from "./storedRecord.ts"

/** A host's records, and the reaper that deletes their conversations. */
export interface RecordRepository {
  /** Present only with a durable store. */
  readonly custody: Custody | undefined
  /** Gives `undefined` unless the record is a session's, in a store that can reserve. */
  readonly reservations: (record: StoredRecord, holder: string) => Reservations | undefined
  /** Where task records are shared. Present only with a durable store. */
  readonly taskSpace: RecordSpace | undefined
  readonly reaper: Pick<Reaping.Reaping, "stats" | "isFull" | "drain">
  /** A record that is not saved yet. */
  readonly draft: (kind: Kind, id: string, value: HostRecord) => StoredRecord
  /** A live record of this principal's, from a durable store. */
  readonly load: (kind: Kind, id: string, principal: string | undefined) => Effect.Effect<StoredRecord, HostError>
  /** Gives `undefined` unless the store is durable. */
  readonly heartbeat: (record: StoredRecord, onLost: () => void) => Heartbeat | undefined
  /** Keeps this process's reaper away from the record, and shutdown waiting, until the result is called. */
  readonly pin: (record: StoredRecord) => () => void
  /**
   * Counts a record as loaded, until the result is called. If the store loses its data meanwhile, `onLost` is called and
   * the conversation is deleted.
   */
  readonly track: (record: StoredRecord, onLost: () => void) => () => void
  /** Hands a record to the reaper. */
  readonly orphan: (record: StoredRecord) => void
  /** Repeats a write in the background, until the store has answered it. */
  readonly persist: (write: Effect.Effect<void, HostError>) => void
}

const LOST = "They are lost: a durable store would keep track of them."

/** The record of a conversation that only waits for the reaper. */
const tombstoneOf = ({ principal, conversation }: HostRecord): string =>
  format.encode({ principal, conversation, ended: true })

/** Closing the scope is the last step of a shutdown, so every session must be closed before that. */
export const makeRecordRepository = Effect.fnUntraced(function* (
  settings: CommonSettings,
  given: Option.Option<SessionStore.Service>,
  supervisor: Supervisor,
  telemetry: Pick<Telemetry, "storeFailed" | "conversation">
): Effect.fn.Return<RecordRepository, never, Scope.Scope> {
  const timers = new Timers(supervisor)
  const bounded = Option.isSome(given)
    ? boundedStore(given.value, settings.storeTimeout, timers)
    : yield* Effect.orDie(SessionStore.makeMemory({ capacity: Infinity }))
  const { durable } = bounded
  const { name, drainTimeout } = settings
  const { holdTimeToLive } = settings.reaper
  // Without a durable store no other host may touch these records, even one that shares the store and the namespace.
  const namespace = (durable && settings.namespace) || randomUUID()
  const contact = durable ? makeContact(bounded, namespace, holdTimeToLive, supervisor) : undefined
  const store = contact?.store ?? bounded
  const space = { store, space: spaceOf(namespace, "records"), holdTimeToLive, onError: telemetry.storeFailed }
  const holdSpace = { ...space, space: spaceOf(namespace, "holds") }
  const holds = contact && makeHolds(holdSpace, supervisor, timers)
  const custody = contact && holds && makeCustody(contact, holds, holdTimeToLive, supervisor)
  const remove = settings.deleteOrphans ? settings.conversations.delete : undefined
  /** By key. A session that was unloaded and loaded again may have pinned its key twice. */
  const pins = new Map<string, number>()
  const unpinned = Latch.makeUnsafe(true)
  /** By key. */
  const loaded = new Map<string, { readonly record: StoredRecord; readonly onLost: () => void }>()

  const policyOf = (kind: Kind): RecordPolicy => {
    const isShared = durable && (kind === "session" || kind === "conversation")
    const timeToLive = kind === "request" ? holdTimeToLive : settings.idleTimeToLive
    const isStored = isShared || (remove && Option.isSome(given))
    return { kind, isShared, timeToLive, space: isStored ? space : undefined }
  }

  const deletion = ({ conversation, principal }: HostRecord): Effect.Effect<void, unknown> => {
    if (!conversation || !remove) return Effect.void
    const { id, data } = conversation
    const deleted = runCallback(() => remove({ id, principal, data }))
    return Effect.map(deleted, () => telemetry.conversation("deleted", { id, principal }))
  }

  const copiesOf = ({ key, value }: StoredRecord): Array<Copy> =>
    value.conversation && remove ? [{ id: key, value: tombstoneOf(value) }] : []

  const reaper = yield* Reaping.make({
    ...settings.reaper,
    name,
    store,
    space: space.space,
    isSharedStore: durable,
    deletion: ({ value }) => Result.map(format.decode(value), deletion),
    inUse: (key): Effect.Effect<boolean, StoreError> =>
      custody && !pins.has(key) ? custody.mayBeInUse(key) : Effect.succeed(pins.has(key)),
    claimDelay: custody?.claimDelay,
    salvage: {
      onEmptied: () => {
        custody?.holdsWereLost()
        return [...loaded.values()].flatMap(({ record }) => copiesOf(record))
      },
      asOrphan: (value) => Result.getOrElse(Result.map(format.decode(value), tombstoneOf), () => value),
      onSalvaged: ({ id }) => loaded.get(id)?.onLost()
    }
  })

  /** Waits for the aborted handlers, and then for the reaper, as long as it makes progress. */
  const finishReaping = Effect.fnUntraced(function* () {
    yield* Effect.timeoutOption(unpinned.await, drainTimeout)
    yield* Effect.timeoutOption(reaper.salvage.check, drainTimeout)
    // With a durable store another replica will finish the work, so the reaper gets one round.
    let before: number
    do {
      before = reaper.stats().deleted
      if (Option.isSome(yield* Effect.timeoutOption(reaper.settled, drainTimeout))) break
    } while (!durable && reaper.stats().deleted > before)
    const { backlog } = reaper.stats()
    if (backlog + pins.size === 0) return
    const fate = durable ? "Another replica will delete them." : LOST
    yield* Effect.logWarning(
      `${name}: shut down with ${backlog} conversations not yet deleted and ${pins.size} still in use. ${fate}`
    )
  })
  yield* Effect.addFinalizer(finishReaping)

  const load: RecordRepository["load"] = Effect.fnUntraced(function* (kind, id, principal) {
    if (!durable || !isId(id)) return yield* fail("gone")
    const { value, version, expired, isEnded } = yield* readRecord(space, keyOf(kind, id))
    if (isEnded || value.principal !== principal) return yield* fail("gone")
    // Just after an outage, a record may have expired only because its replica could not extend it.
    if (expired) return yield* fail(custody?.isExpiryInDoubt() ? "store" : "gone")
    return new StoredRecord(policyOf(kind), id, value, version)
  })

  const addPins = (key: string, change: number): void => {
    const count = (pins.get(key) ?? 0) + change
    if (count > 0) pins.set(key, count)
    else pins.delete(key)
    if (pins.size === 0) unpinned.openUnsafe()
    else unpinned.closeUnsafe()
  }

  const track: RecordRepository["track"] = (record, onLost) => {
    const entry = { record, onLost }
    if (durable) loaded.set(record.key, entry)
    return () => {
      if (loaded.get(record.key) === entry) loaded.delete(record.key)
      // The reaper keeps track of the others.
      if (record.policy.isShared && !record.endedHere) copiesOf(record).forEach(reaper.salvage.remember)
    }
  }

  return {
    custody,
    reservations: (record, holder) =>
      holds && store.createAndExtend && record.policy.kind === "session"
        ? new Reservations(record, holder, holds, timers)
        : undefined,
    taskSpace: durable ? { ...space, space: spaceOf(namespace, "tasks") } : undefined,
    reaper,
    draft: (kind, id, value) => new StoredRecord(policyOf(kind), id, value),
    load,
    heartbeat: (record, onLost) => (durable ? makeHeartbeat(record, holdTimeToLive, supervisor, onLost) : undefined),
    pin: ({ key }) => {
      addPins(key, 1)
      return () => addPins(key, -1)
    },
    track,
    orphan: (record) => {
      const tracked = remove || record.policy.space ? record.tracked : undefined
      if (tracked) reaper.add(tracked)
    },
    persist: (write) => {
      const schedule = Schedule.spaced(holdTimeToLive / 15)
      supervisor.fork("record write", Effect.retry(write, { while: ({ reason }) => reason === "store", schedule }))
    }
  }
})
