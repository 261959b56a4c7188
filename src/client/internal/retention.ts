/**
 * Keeps sessions resumable in a `SessionStore`. No call waits for it once its session is open.
 *
 * Other processes write the same records, so no version is remembered: each change reads the record, checks that it
 * still holds the session in question, and then writes on condition of the version that it read.
 */
import { Effect, Option, Schedule } from "effect"
import { StoreError } from "../../core/Errors.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { SessionStore } from "../../core/SessionStore.ts"
import { Unavailable } from "../../transport/Failures.ts"
import { decodeSaved, encodeSaved, type SavedSession, spaceOf } from "./savedSession.ts"
import type { Settings } from "./settings.ts"
import type { Telemetry } from "./telemetry.ts"

const STORE_TIMEOUT = 3000
/** How soon changed cookies, or a session that could not be saved, are written. */
const FLUSH_INTERVAL = 1000
const SWEEP_INTERVAL = 60_000
const PAGE = 500
const MAX_RACES = 5

/** An open session that the store should know. */
export interface Held {
  readonly id: string
  readonly snapshot: () => SavedSession
  /** What the store was last known to hold of it. */
  saved?: SavedSession | undefined
  /** When this process last wrote or extended the record. A resumed one may be close to its deadline, so it is due. */
  renewedAt?: number
  /** The record is somebody else's, or gone: nobody will resume this session. */
  disowned?: boolean
}

interface Found {
  readonly record: SessionStore.Record
  readonly session: SavedSession | undefined
}

export class Retention {
  private readonly store: SessionStore.Service
  private readonly space: string
  private readonly retain: number
  private readonly settings: Settings
  private readonly supervisor: Supervisor
  private readonly telemetry: Telemetry
  private readonly held = new Set<Held>()
  /** Sessions that are lost or ending here, though their records may still be there. */
  private readonly dead = new Set<string>()

  constructor(
    store: SessionStore.Service,
    url: URL,
    retain: number,
    parts: { readonly settings: Settings; readonly supervisor: Supervisor; readonly telemetry: Telemetry }
  ) {
    this.store = store
    this.space = spaceOf(url.href, parts.settings.namespace)
    this.retain = retain
    this.settings = parts.settings
    this.supervisor = parts.supervisor
    this.telemetry = parts.telemetry
    const every = (interval: number, work: () => Effect.Effect<void>): unknown =>
      this.supervisor.fork("session", Effect.schedule(Effect.suspend(work), Schedule.spaced(Math.max(interval, 10))))
    every(Math.min(FLUSH_INTERVAL, retain / 4), () => this.flush())
    every(Math.min(SWEEP_INTERVAL, retain), () => this.sweep())
  }

  /** The session to resume, if there is one. */
  load(id: string): Effect.Effect<SavedSession | undefined, Unavailable> {
    return this.find(id).pipe(
      Effect.map((found) => this.usable(found)),
      Effect.mapError((error) => this.unavailable(error))
    )
  }

  /** Saves a fresh session. Gives the winner if another process saved one first. It is saved later if this fails. */
  offer(held: Held): Effect.Effect<SavedSession | undefined> {
    return this.quietly(this.insert(held, MAX_RACES), undefined)
  }

  /** Renews and updates the record until `release`. */
  hold(held: Held): void {
    this.held.add(held)
  }

  /** Stops anybody in this process from resuming the session. */
  condemn(held: Held): void {
    this.held.delete(held)
    this.dead.add(held.snapshot().sessionId)
  }

  isCondemned(held: Held): boolean {
    return this.dead.has(held.snapshot().sessionId)
  }

  /** Lets the session go. True if it stays resumable; if not, it is the caller's to end. */
  release(held: Held): Effect.Effect<boolean> {
    this.held.delete(held)
    return Effect.map(this.sync(held), () => held.saved !== undefined && !held.disowned)
  }

  /** `release`, for an open that was given up. It creates no record, since a logout meanwhile cannot know of it. */
  abandon(held: Held): Effect.Effect<boolean> {
    if (held.saved || held.disowned) return this.release(held)
    this.held.delete(held)
    const found = this.quietly(this.find(held.id), undefined)
    return Effect.map(found, (found) => this.usable(found)?.sessionId === held.snapshot().sessionId)
  }

  /** Removes the record, unless it holds another session by now. */
  discard(held: Held): Effect.Effect<void> {
    this.condemn(held)
    const { sessionId } = held.snapshot()
    return this.quietly(this.take(held.id, sessionId, MAX_RACES), undefined).pipe(
      Effect.ensuring(Effect.sync(() => this.dead.delete(sessionId))),
      Effect.asVoid
    )
  }

  /** Removes the records whose ids start with `prefix`, and hands each session to `taken`. */
  purge(prefix: string, taken: (session: SavedSession) => void, after?: string): Effect.Effect<void, Unavailable> {
    return this.timed(this.store.list({ space: this.space, prefix, after, limit: PAGE })).pipe(
      Effect.tap((records) =>
        Effect.forEach(
          records,
          ({ id }) => Effect.map(this.take(id, undefined, MAX_RACES), (session) => session && taken(session)),
          { concurrency: 16, discard: true }
        )
      ),
      Effect.mapError((error) => this.unavailable(error)),
      Effect.flatMap((records) => (records.length < PAGE ? Effect.void : this.purge(prefix, taken, records.at(-1)?.id)))
    )
  }

  private usable(found: Found | undefined): SavedSession | undefined {
    if (!found?.session || found.record.expired || found.record.claimed) return undefined
    return this.dead.has(found.session.sessionId) ? undefined : found.session
  }

  private find(id: string): Effect.Effect<Found | undefined, StoreError> {
    return this.timed(this.store.read({ space: this.space, id })).pipe(
      Effect.map((record) => (Option.isSome(record) ? this.decoded(record.value) : undefined)),
      Effect.catchIf(
        ({ reason }) => reason === "corrupt",
        () => Effect.succeed(this.decoded({ id, value: "", version: "", expired: false, claimed: false }))
      )
    )
  }

  private decoded(record: SessionStore.Record): Found {
    const session = decodeSaved(record.value)
    if (!session) {
      const message = `${this.settings.name}: the stored record ${this.space} ${record.id} is corrupt or of a newer format. It is left alone, and its session is not retained.`
      this.telemetry.warn("unreadable", message)
    }
    return { record, session }
  }

  private insert(held: Held, races: number): Effect.Effect<SavedSession | undefined, StoreError> {
    return Effect.flatMap(this.find(held.id), (found) => {
      const mine = held.snapshot()
      const winner = this.usable(found)
      // A write that timed out may have landed after all.
      if (winner?.sessionId === mine.sessionId) return Effect.sync(() => void this.wrote(held, winner))
      if (winner || (found && !found.session) || races === 0) {
        held.disowned = true
        return Effect.succeed(winner)
      }
      const input = { space: this.space, id: held.id, value: encodeSaved(mine), timeToLive: this.retain }
      const write = found ? this.store.write({ ...input, version: found.record.version }) : this.store.create(input)
      return Effect.flatMap(this.timed(write), (version) =>
        Option.isSome(version) ? Effect.sync(() => void this.wrote(held, mine)) : this.insert(held, races - 1)
      )
    })
  }

  private update(held: Held, saved: SavedSession, races: number): Effect.Effect<void, StoreError> {
    return Effect.flatMap(this.find(held.id), (found) => {
      const mine = held.snapshot()
      // A record that expired during an outage, and was swept, is put back.
      const swept = !found && held.renewedAt !== undefined && this.now() - held.renewedAt >= this.retain
      if (swept || (found?.record.claimed && found.session?.sessionId === mine.sessionId)) {
        const removed: Effect.Effect<unknown, StoreError> = found
          ? this.take(held.id, mine.sessionId, MAX_RACES)
          : Effect.void
        return Effect.asVoid(Effect.andThen(removed, this.insert(held, races)))
      }
      if (found?.session?.sessionId !== mine.sessionId) {
        held.disowned = true
        return Effect.void
      }
      const input = { space: this.space, id: held.id, version: found.record.version, timeToLive: this.retain }
      const done =
        mine.cookies === saved.cookies
          ? this.store.extend(input)
          : Effect.map(this.store.write({ ...input, value: encodeSaved(mine) }), Option.isSome)
      return Effect.flatMap(this.timed(done), (ok) => {
        if (ok) this.wrote(held, mine)
        return ok || races === 0 ? Effect.void : this.update(held, saved, races - 1)
      })
    })
  }

  private take(
    id: string,
    only: string | undefined,
    races: number
  ): Effect.Effect<SavedSession | undefined, StoreError> {
    return Effect.flatMap(this.find(id), (found) => {
      if (!found?.session || (only ?? found.session.sessionId) !== found.session.sessionId) return Effect.undefined
      return Effect.flatMap(
        this.timed(this.store.remove({ space: this.space, id, version: found.record.version })),
        (ok) => (ok || races === 0 ? Effect.succeed(found.session) : this.take(id, only, races - 1))
      )
    })
  }

  private wrote(held: Held, session: SavedSession): void {
    held.saved = session
    held.renewedAt = this.now()
  }

  private sync(held: Held): Effect.Effect<unknown> {
    return Effect.suspend(() => {
      if (held.disowned) return Effect.void
      const work = held.saved ? this.update(held, held.saved, MAX_RACES) : this.insert(held, MAX_RACES)
      return this.quietly<unknown>(work, undefined)
    })
  }

  private flush(): Effect.Effect<void> {
    const stale = this.now() - this.retain / 2
    const due = [...this.held].filter(
      (held) =>
        !held.disowned && ((held.renewedAt ?? stale) <= stale || held.saved?.cookies !== held.snapshot().cookies)
    )
    const write = (held: Held): Effect.Effect<unknown> =>
      Effect.suspend(() => (this.held.has(held) ? this.sync(held) : Effect.void))
    return Effect.forEach(due, write, { concurrency: 16, discard: true })
  }

  /** The server's own expiry ends these sessions: the headers that a DELETE needs were never stored. */
  private sweep(): Effect.Effect<void> {
    const { space, store } = this
    const pass = this.timed(store.claim({ space, limit: PAGE, timeToLive: 10 * SWEEP_INTERVAL })).pipe(
      Effect.tap((records) =>
        Effect.forEach(
          records.filter((record) => this.decoded(record).session),
          ({ id, version }) => this.timed(store.remove({ space, id, version })),
          { concurrency: 16, discard: true }
        )
      ),
      Effect.repeat({ while: (records) => records.length === PAGE })
    )
    return Effect.asVoid(this.quietly(pass, []))
  }

  private timed<A>(operation: Effect.Effect<A, StoreError>): Effect.Effect<A, StoreError> {
    return Effect.timeoutOrElse(operation, {
      duration: STORE_TIMEOUT,
      orElse: () => Effect.fail(new StoreError({ reason: "timeout", message: `No answer within ${STORE_TIMEOUT} ms.` }))
    })
  }

  private quietly<A>(work: Effect.Effect<A, StoreError>, fallback: A): Effect.Effect<A> {
    return Effect.catch(work, (error) =>
      Effect.as(
        Effect.sync(() => this.unavailable(error)),
        fallback
      )
    )
  }

  private unavailable(error: StoreError): Unavailable {
    const message = `${this.settings.name}: the session store failed. ${error.message}`
    this.telemetry.warn("store", `${message} Open sessions go on, and are saved when it is back.`)
    return new Unavailable({ reason: "store", message: `${message} The call did not run; try again later.` })
  }

  private now(): number {
    return this.supervisor.clock.currentTimeMillisUnsafe()
  }
}
