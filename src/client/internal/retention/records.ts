/**
 * Reads and changes a pool's records in a `SessionStore`.
 *
 * Other processes write the same records, so no version is remembered: each change reads the record, checks that it
 * still holds the session in question, and then writes on condition of the version that it read.
 */
import { Effect, Option } from "effect"
import { StoreError } from "../../../core/Errors.ts"
import { boundedStore } from "../../../core/internal/store/boundedStore.ts"
import { compareAndSwap } from "../../../core/internal/store/compareAndSwap.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import { decodeSaved, encodeSaved, type SavedSession } from "./savedSession.ts"
import type { SoleUse } from "./soleUse.ts"

const STORE_TIMEOUT = 3000
const PAGE = 500
/** How long a sweep's claim keeps other processes from an expired record. */
const CLAIM_TIME = 10 * 60_000

interface Found extends SessionStore.Record {
  /** Absent if the record is corrupt or of a newer format. Such a record is left alone. */
  readonly session: SavedSession | undefined
}

export type SessionIfResumable = (found: Found | undefined) => SavedSession | undefined

type Stored<A> = Effect.Effect<A, StoreError>

export class SessionRecords {
  private readonly store: SessionStore.Service
  private readonly space: string
  private readonly timeToLive: number
  private readonly onUnreadable: (id: string) => void
  private readonly soleUse: SoleUse | undefined

  constructor(
    store: SessionStore.Service,
    space: string,
    timeToLive: number,
    onUnreadable: (id: string) => void,
    soleUse: SoleUse | undefined
  ) {
    this.soleUse = soleUse
    this.store = boundedStore(store, STORE_TIMEOUT)
    this.space = space
    this.timeToLive = timeToLive
    this.onUnreadable = onUnreadable
  }

  find(id: string): Stored<Found | undefined> {
    return this.store.read({ space: this.space, id }).pipe(
      Effect.catchIf(
        ({ reason }) => reason === "corrupt",
        () => Effect.succeedSome({ id, value: "", version: "", expired: false, claimed: false })
      ),
      Effect.map((record) => (Option.isSome(record) ? this.decode(record.value) : undefined))
    )
  }

  /** Gives the session that `resumable` gives. With `soleUse`, it rewrites the record, so that other pools can tell. */
  resume(id: string, resumable: SessionIfResumable): Stored<SavedSession | undefined> {
    return this.change(id, (found) => {
      const session = resumable(found)
      if (!found || !session || !this.soleUse) return Effect.succeedSome(session)
      return Effect.map(this.write(id, found, session, found.value), Option.as(session))
    })
  }

  /** Saves `session`, unless the record is unreadable or holds one that `resumable` gives. Gives the session that it then holds. */
  insert(id: string, session: SavedSession, resumable: SessionIfResumable): Stored<SavedSession | undefined> {
    return this.change(id, (found) => {
      const winner = resumable(found)
      if (winner || (found && !found.session)) return Effect.succeedSome(winner)
      return Effect.map(this.write(id, found, session), Option.as(session))
    })
  }

  /** Extends the record of `session`, and rewrites it if it `hasChanged`. Otherwise it says what it found instead. */
  renew(id: string, session: SavedSession, hasChanged: boolean): Stored<"renewed" | "missing" | "claimed" | "another"> {
    const { store, space, timeToLive } = this
    return this.change<"renewed" | "missing" | "claimed" | "another">(id, (found) => {
      if (found?.session?.sessionId !== session.sessionId) return Effect.succeedSome(found ? "another" : "missing")
      if (found.claimed) return Effect.succeedSome("claimed")
      if (hasChanged) return Effect.map(this.write(id, found, session), Option.as("renewed"))
      return Effect.when(Effect.succeed("renewed"), store.extend({ space, id, version: found.version, timeToLive }))
    })
  }

  /** Removes the record and gives its session. With a `sessionId`, only if it holds that session. */
  take(id: string, sessionId?: string): Stored<SavedSession | undefined> {
    return this.change(id, (found) => {
      const isOther = sessionId !== undefined && sessionId !== found?.session?.sessionId
      if (!found?.session || isOther) return Effect.succeedSome(undefined)
      const removed = this.store.remove({ space: this.space, id, version: found.version })
      const noted = Effect.sync(() => this.soleUse?.noteRemoved(found))
      return Effect.when(Effect.as(noted, found.session), removed)
    })
  }

  /** Takes the records whose ids start with `prefix`. `onTaken` hears of each, also if a later one fails. */
  takeAll(prefix: string, onTaken: (session: SavedSession) => void, after?: string): Stored<void> {
    const takeOne = ({ id }: SessionStore.Record): Stored<void> =>
      Effect.map(this.take(id), (session) => session && onTaken(session))
    return this.store.list({ space: this.space, prefix, after, limit: PAGE }).pipe(
      Effect.tap((records) => Effect.forEach(records, takeOne, { concurrency: 16, discard: true })),
      Effect.flatMap((records) =>
        records.length < PAGE ? Effect.void : this.takeAll(prefix, onTaken, records.at(-1)?.id)
      )
    )
  }

  /** Removes expired records. The server's own expiry ends their sessions: the headers that a DELETE needs were never stored. */
  sweep(): Stored<unknown> {
    const { store, space } = this
    const remove = (record: SessionStore.Record): Stored<unknown> =>
      this.decode(record).session ? store.remove({ space, id: record.id, version: record.version }) : Effect.void
    return store.claim({ space, limit: PAGE, timeToLive: CLAIM_TIME }).pipe(
      Effect.tap((records) => Effect.forEach(records, remove, { concurrency: 16, discard: true })),
      Effect.repeat({ while: (records) => records.length === PAGE })
    )
  }

  /** Reads the record and runs `write`, again if that gives `None` because another process was first. */
  private change<A>(id: string, write: (found: Found | undefined) => Stored<Option.Option<A>>): Stored<A> {
    const message = "Other processes keep changing a record."
    return Effect.flatMap(compareAndSwap(Effect.flatMap(this.find(id), write)), (result) =>
      Option.isSome(result)
        ? Effect.succeed(result.value)
        : Effect.fail(new StoreError({ reason: "unavailable", message }))
    )
  }

  /** Puts `session` in the place of `found`. Gives the new version, or `None` if another process was first. */
  private write(
    id: string,
    found: Found | undefined,
    session: SavedSession,
    value = encodeSaved(session)
  ): Stored<Option.Option<string>> {
    const { store, space, timeToLive, soleUse } = this
    const input = { space, id, value, timeToLive }
    return Effect.tap(found ? store.write({ ...input, version: found.version }) : store.create(input), (version) =>
      Effect.sync(() => Option.isSome(version) && soleUse?.noteWritten(found, session.sessionId, version.value))
    )
  }

  private decode(record: SessionStore.Record): Found {
    const session = decodeSaved(record.value)
    if (!session) this.onUnreadable(record.id)
    return { ...record, session }
  }
}
