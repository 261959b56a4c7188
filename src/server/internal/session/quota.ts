/**
 * Keeps each principal to `maxSessionsPerPrincipal` seats. Callers without a principal are not counted.
 *
 * A session or stateless request has a seat from before it takes a place until it has closed and its last handler has
 * settled. A stored session with no conversation loses its seat only by ending, so a principal's handshakes cannot pile
 * up in the store.
 */
import { Effect, Iterable, Result } from "effect"
import type { CloseReason } from "../../../core/internal/lease/leases.ts"
import { makeWarn, type Warn } from "../../../core/internal/warnings.ts"
import type { HostError } from "../../HostError.ts"
import type { HostParts } from "../conversation/owner.ts"
import { fail } from "../failures.ts"
import type { Kind } from "../records/format.ts"
import type { StoredRecord } from "../records/storedRecord.ts"
import type { Settings } from "../settings.ts"
import type { HostedSession } from "./hostedSession.ts"

type QuotaSettings = Pick<Settings, "name" | "maxSessionsPerPrincipal" | "idleTimeToLive">

/** It names its record and does not keep it, since it may outlast the session by `idleTimeToLive`. */
interface Seat {
  readonly id: string
  readonly kind: Kind
  readonly principal: string
  /** The callers that are loading it, and the borrow of its place. */
  claims: number
  session: HostedSession | undefined
}

/** How many of a principal's other sessions are looked up in the store, before one is ended for the limit. */
const MAX_LOOKUPS = 8

/** Whether the record would stay in the store, with nothing in it that its client could not make again. */
const isBare = ({ policy, value }: StoredRecord): boolean => policy.isShared && value.conversation === undefined

const canGiveWay = ({ claims, session }: Seat): boolean =>
  claims === 0 && (!session || (session.isIdle && session.owner.isEvictable))

export class Quota {
  private readonly settings: QuotaSettings
  private readonly host: HostParts
  private readonly warn: Warn
  /** Each principal's seats by id, least recently used first. */
  private readonly byPrincipal = new Map<string | undefined, Map<string, Seat>>()
  /** The seats of bare sessions that `capacity` has unloaded, and when their records expire, earliest first. */
  private readonly unloaded = new Map<Seat, number>()

  constructor(settings: QuotaSettings, host: HostParts) {
    this.settings = settings
    this.host = host
    this.warn = makeWarn(host.supervisor)
  }

  /** Gives the record a seat, and claims it while `load` runs. */
  during<A, E, R>(record: StoredRecord, load: Effect.Effect<A, E, R>): Effect.Effect<A, E | HostError, R> {
    const { principal } = record.value
    if (this.settings.maxSessionsPerPrincipal === Infinity || principal === undefined) return load
    return Effect.acquireUseRelease(
      Effect.suspend(() => {
        const seat = this.seatOf(record) ?? this.admit(record, principal)
        return seat ? Effect.succeed(this.claim(seat)) : fail("capacity")
      }),
      () => load,
      (release) => Effect.sync(release)
    )
  }

  seatOf({ id, value }: StoredRecord): Seat | undefined {
    return this.byPrincipal.get(value.principal)?.get(id)
  }

  /** Keeps the seat until the result is called, even if its session closes. */
  claim(seat: Seat): () => void {
    const seats = this.byPrincipal.get(seat.principal)
    if (seats?.get(seat.id) === seat && seats.delete(seat.id)) seats.set(seat.id, seat)
    seat.claims++
    return () => {
      seat.claims--
      this.freeIfUnused(seat)
    }
  }

  occupy(seat: Seat, session: HostedSession): void {
    seat.session = session
    this.unloaded.delete(seat)
  }

  vacate(seat: Seat, session: HostedSession, reason: CloseReason): void {
    if (seat.session !== session) return
    seat.session = undefined
    if (reason === "capacity" && isBare(session.owner.record)) this.keepUnloaded(seat)
    else this.freeIfUnused(seat)
  }

  private admit({ id, policy: { kind } }: StoredRecord, principal: string): Seat | undefined {
    const { name, maxSessionsPerPrincipal: limit } = this.settings
    const seats = this.byPrincipal.get(principal) ?? new Map<string, Seat>()
    if (seats.size >= limit && !this.makeRoom(seats)) {
      const message = `${name}: a principal was refused, since it has ${limit} sessions and calls that cannot give way. The limit is maxSessionsPerPrincipal.`
      return void this.warn("quota", message)
    }
    const seat: Seat = { id, kind, principal, claims: 0, session: undefined }
    this.byPrincipal.set(principal, seats.set(id, seat))
    return seat
  }

  /** Frees the least recently used seat whose session has nothing to lose. */
  private makeRoom(seats: ReadonlyMap<string, Seat>): boolean {
    for (const seat of seats.values()) {
      if (!canGiveWay(seat)) continue
      const { session } = seat
      this.free(seat)
      session?.close("capacity")
      if (!session || isBare(session.owner.record)) this.host.records.persist(this.endIfBare(seat))
      return true
    }
    return false
  }

  /** Another replica may have given the session a conversation, so the store decides whether it is still bare. */
  private endIfBare(seat: Seat): Effect.Effect<void, HostError> {
    const { records } = this.host
    const { kind, id, principal } = seat
    return Effect.gen({ self: this }, function* () {
      const record = yield* records.load(kind, id, principal)
      if (!isBare(record)) return
      yield* this.replaceEnded(seat)
      if (this.seatOf(record)) return
      // The handshake is most of the record, and is dropped now in case the reaper is behind.
      yield* record.save((value) => (value.conversation ? value : { principal, ended: true }))
      if (record.endedHere) records.orphan(record)
    })
  }

  /**
   * Seats `evicted` again in place of a session that has ended on another replica, if it finds one. Such a session stays
   * loaded here until it expires, so its principal may be well within the limit.
   */
  private replaceEnded(evicted: Seat): Effect.Effect<void> {
    const { kind, principal } = evicted
    const isCandidate = (seat: Seat): boolean => seat.kind === kind && canGiveWay(seat)
    return Effect.gen({ self: this }, function* () {
      const seats = this.byPrincipal.get(principal) ?? new Map<string, Seat>()
      for (const seat of [...Iterable.take(Iterable.filter(seats.values(), isCandidate), MAX_LOOKUPS)]) {
        const found = yield* Effect.result(this.host.records.load(kind, seat.id, principal))
        if (seats.has(evicted.id)) return
        const hasEnded = Result.isFailure(found) && found.failure.reason === "gone"
        if (!hasEnded || seats.get(seat.id) !== seat || !canGiveWay(seat)) continue
        const { session } = seat
        seats.set(evicted.id, evicted)
        this.free(seat)
        this.keepUnloaded(evicted)
        return session?.close("lost")
      }
    })
  }

  private keepUnloaded(seat: Seat): void {
    const now = this.host.supervisor.clock.currentTimeMillisUnsafe()
    this.unloaded.set(seat, now + this.settings.idleTimeToLive)
    for (const [older, expiresAt] of this.unloaded) {
      if (expiresAt > now) break
      this.unloaded.delete(older)
      this.freeIfUnused(older)
    }
  }

  private freeIfUnused(seat: Seat): void {
    if (seat.claims === 0 && !seat.session && !this.unloaded.has(seat)) this.free(seat)
  }

  private free(seat: Seat): void {
    const seats = this.byPrincipal.get(seat.principal)
    seat.session = undefined
    this.unloaded.delete(seat)
    if (seats?.get(seat.id) !== seat) return
    seats.delete(seat.id)
    if (seats.size === 0) this.byPrincipal.delete(seat.principal)
  }
}
