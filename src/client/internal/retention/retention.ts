/** Keeps this process's sessions resumable. No call waits for the store once its session is open. */
import { Effect, Option } from "effect"
import type { InvalidConfig, StoreError } from "../../../core/Errors.ts"
import { SessionStore } from "../../../core/SessionStore.ts"
import { Unavailable } from "../../../transport/Failures.ts"
import type { Basics } from "../basics.ts"
import type { Connection } from "../connection/connection.ts"
import { type SessionIfResumable, SessionRecords } from "./records.ts"
import { type SavedSession, spaceOf } from "./savedSession.ts"
import { SoleUse } from "./soleUse.ts"

const DURABLE_RETAIN = 24 * 60 * 60_000
/** How soon changed cookies, or a session that could not be saved, are written. */
const FLUSH_INTERVAL = 1000
const SWEEP_INTERVAL = 60_000
const MIN_INTERVAL = 10
/** How long an eviction waits for the store. */
const RELEASE_TIMEOUT = 2000
/** For how many sessions beyond the open ones `SoleUse` has an answer. */
const EVICTED_REMEMBERED = 10_000

type RetentionParts = Basics<"settings" | "supervisor" | "warn">

/** An open session that should have a record. */
interface Retained {
  readonly id: string
  readonly sessionId: string
  readonly openedAt: number
  readonly connection: Connection
  /** What the store was last known to hold of it. */
  saved: SavedSession | undefined
  /** When this process last wrote or extended the record. Absent for a resumed one, which may be close to its deadline. */
  renewedAt?: number
  /** The record holds another session, or was removed: nobody will resume this one. */
  isSuperseded?: boolean
}

export class Retention {
  private readonly records: SessionRecords
  private readonly soleUse: SoleUse | undefined
  private readonly retain: number
  private readonly parts: RetentionParts
  private readonly retained = new WeakMap<Connection, Retained>()
  /** Those whose records `flush` keeps alive. */
  private readonly renewing = new Set<Retained>()
  /** The ids of sessions that are lost or ending here, and whose records may still be there. */
  private readonly endedHere = new Set<string>()

  constructor(records: SessionRecords, soleUse: SoleUse | undefined, retain: number, parts: RetentionParts) {
    this.records = records
    this.soleUse = soleUse
    this.retain = retain
    this.parts = parts
    const every = (task: string, interval: number, chore: () => Effect.Effect<unknown>): void =>
      parts.supervisor.every(task, Math.max(interval, MIN_INTERVAL), Effect.suspend(chore))
    every("retention flush", Math.min(FLUSH_INTERVAL, retain / 4), () => this.flush())
    every("retention sweep", Math.min(SWEEP_INTERVAL, retain), () => this.quietly(records.sweep()))
  }

  /** The session to resume, if there is one. */
  load(id: string): Effect.Effect<SavedSession | undefined, Unavailable> {
    return Effect.mapError(this.records.resume(id, this.resumable), this.unavailable)
  }

  /** Makes the record `id` the connection's. `saved` is given for a session that was resumed from it. */
  track(connection: Connection, id: string, openedAt: number, saved?: SavedSession): void {
    const { sessionId } = connection.channel
    if (sessionId === undefined) return
    this.retained.set(connection, { id, sessionId, openedAt, connection, saved })
    if (!saved) this.soleUse?.noteOpened(sessionId)
  }

  /** Saves a fresh session. Gives the winner if another process saved one first. If the store fails, `flush` saves it later. */
  saveFresh(connection: Connection): Effect.Effect<SavedSession | undefined> {
    const retained = this.retained.get(connection)
    if (!retained) return Effect.undefined
    // To adopt the winner's session is to resume it. The record is rewritten, so that the winner's `SoleUse` learns of
    // that.
    const announce = this.quietly(this.records.resume(retained.id, this.resumable))
    return Effect.tap(this.save(retained), (winner) => (winner && this.soleUse ? announce : Effect.void))
  }

  keepAlive(connection: Connection): void {
    const retained = this.retained.get(connection)
    if (retained) this.renewing.add(retained)
  }

  /** The connection's session as it is now, if it has been in the store. */
  stored(connection: Connection): SavedSession | undefined {
    const saved = this.retained.get(connection)?.saved
    return saved && { ...saved, cookies: connection.channel.cookies }
  }

  /** Whether another pool may have the session. Ask once its record has been removed. */
  mayBeShared({ sessionId }: SavedSession): boolean {
    return !this.soleUse?.isCertain(sessionId)
  }

  /** Stops this process from resuming the session, and makes its close end it. Says whether it was tracked. */
  markEnded(connection: Connection): boolean {
    const retained = this.retained.get(connection)
    if (!retained) return false
    this.renewing.delete(retained)
    this.endedHere.add(retained.sessionId)
    return true
  }

  /**
   * Lets an evicted session go, and says whether it stays resumable. It does not if `markEnded` comes meanwhile. An
   * open that `wasGivenUp` creates no record, since a logout at this moment cannot know of it.
   */
  release(connection: Connection, wasGivenUp: boolean): Effect.Effect<boolean> {
    const retained = this.retained.get(connection)
    if (!retained) return Effect.succeed(false)
    this.renewing.delete(retained)
    const { id, sessionId, saved, isSuperseded } = retained
    const isStored =
      wasGivenUp && !saved && !isSuperseded
        ? Effect.map(this.quietly(this.records.find(id)), (found) => this.resumable(found)?.sessionId === sessionId)
        : Effect.map(this.save(retained), () => retained.saved !== undefined && !retained.isSuperseded)
    const late = (): Effect.Effect<boolean> => Effect.succeed(retained.saved !== undefined)
    return Effect.map(Effect.timeoutOrElse(isStored, { duration: RELEASE_TIMEOUT, orElse: late }), (isResumable) => {
      if (this.endedHere.has(retained.sessionId)) return false
      this.retained.delete(connection)
      return isResumable
    })
  }

  /** Removes the connection's record, unless it holds another session by now. */
  discard(connection: Connection): Effect.Effect<void> {
    const retained = this.retained.get(connection)
    if (!retained) return Effect.void
    this.renewing.delete(retained)
    this.retained.delete(connection)
    return this.remove(retained.id, retained.sessionId)
  }

  /** `discard`, for a session that is not open here. */
  remove(id: string, sessionId: string): Effect.Effect<void> {
    this.endedHere.add(sessionId)
    const forget = Effect.sync(() => this.endedHere.delete(sessionId))
    return Effect.asVoid(Effect.ensuring(this.quietly(this.records.take(id, sessionId)), forget))
  }

  /** Removes the records whose ids start with `prefix`, and hands each session to `onTaken`. */
  purge(prefix: string, onTaken: (session: SavedSession) => void): Effect.Effect<void, Unavailable> {
    return Effect.mapError(this.records.takeAll(prefix, onTaken), this.unavailable)
  }

  private flush(): Effect.Effect<void> {
    const stale = this.now() - this.retain / 2
    const isDue = ({ isSuperseded, renewedAt = stale, saved, connection }: Retained): boolean =>
      !isSuperseded && (renewedAt <= stale || saved?.cookies !== connection.channel.cookies)
    const saveIfOpen = (retained: Retained): Effect.Effect<unknown> =>
      this.renewing.has(retained) ? this.save(retained) : Effect.void
    return Effect.forEach([...this.renewing].filter(isDue), saveIfOpen, { concurrency: 16, discard: true })
  }

  /** Brings the record up to date. Gives the session that has taken its place, if it finds one. */
  private save(retained: Retained): Effect.Effect<SavedSession | undefined> {
    const saving = Effect.gen({ self: this }, function* () {
      if (retained.isSuperseded) return undefined
      const { id, sessionId, openedAt, connection, saved, renewedAt = Infinity } = retained
      const mine = { sessionId, openedAt, cookies: connection.channel.cookies, handshake: connection.handshake }
      const found = saved ? yield* this.records.renew(id, mine, mine.cookies !== saved.cookies) : "unsaved"
      // A record that expired during an outage of the store, and was claimed or swept, is put back.
      if (found === "claimed") yield* this.records.take(id, sessionId)
      const wasSwept = found === "missing" && this.now() - renewedAt >= this.retain
      const mustInsert = found === "unsaved" || found === "claimed" || wasSwept
      const renewed = found === "renewed" ? mine : undefined
      const stored = mustInsert ? yield* this.records.insert(id, mine, this.resumable) : renewed
      retained.isSuperseded = stored?.sessionId !== sessionId
      if (retained.isSuperseded) return stored
      retained.saved = stored
      retained.renewedAt = this.now()
      return undefined
    })
    return this.quietly(saving)
  }

  private readonly resumable: SessionIfResumable = (found) =>
    found?.session && !found.expired && !found.claimed && !this.endedHere.has(found.session.sessionId)
      ? found.session
      : undefined

  /** Only warns if the store fails. */
  private quietly<A>(work: Effect.Effect<A, StoreError>): Effect.Effect<A | undefined> {
    return Effect.catch(work, (error) => Effect.sync(() => void this.unavailable(error)))
  }

  private readonly unavailable = (error: StoreError): Unavailable => {
    const message = `${this.parts.settings.name}: the session store failed. ${error.message}`
    this.parts.warn("store", `${message} Open sessions go on, and are saved when it is back.`)
    return new Unavailable({ reason: "store", message: `${message} The call did not run; try again later.` })
  }

  private now(): number {
    return this.parts.supervisor.clock.currentTimeMillisUnsafe()
  }
}

/** Gives no `Retention` to a pool whose sessions end when they are evicted. */
export const makeRetention = Effect.fnUntraced(function* (
  parts: RetentionParts
): Effect.fn.Return<Retention | undefined, InvalidConfig> {
  const { settings, warn } = parts
  const { name, connector, pooling, capacity, maxLifetime } = settings
  const given = Option.getOrUndefined(yield* Effect.serviceOption(SessionStore))
  const retain = settings.retain ?? (given?.durable ? DURABLE_RETAIN : 0)
  if (retain === 0 || connector.kind !== "http" || !connector.url || !pooling) return undefined
  const store = given ?? (yield* SessionStore.makeMemory({ capacity: 100_000 }))
  const space = spaceOf(connector.url.href, settings.namespace)
  const problem = "is corrupt or of a newer format. It is left alone, and its session is not retained."
  const onUnreadable = (id: string): void => warn("unreadable", `${name}: the stored record ${space} ${id} ${problem}`)
  // Only `maxLifetime` ends a session that another pool may still want.
  const soleUse =
    maxLifetime === undefined ? undefined : new SoleUse(Math.min(capacity + EVICTED_REMEMBERED, 1_000_000))
  return new Retention(new SessionRecords(store, space, retain, onUnreadable, soleUse), soleUse, retain, parts)
})
