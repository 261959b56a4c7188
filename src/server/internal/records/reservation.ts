/**
 * Takes a call's hold ahead of its handler, in the trip that confirms its record. The call then costs two trips to the
 * store, this one and the release, in place of four. The hold is of the kind that the session's last handler took.
 *
 * A reservation is only a shortcut through rule 2 of `custody.ts`: a handler gets it only if the hold was written and
 * the record then found alive. In every other case the handler takes its hold as if there had been none.
 */
import { Deferred, Effect, type Scope } from "effect"
import type { Timer, Timers } from "../../../core/internal/timers.ts"
import type { Hold, HoldOptions, Holds } from "./holds.ts"
import type { StoredRecord } from "./storedRecord.ts"

/** How long a reserved hold waits for a handler. It is then released, since a lock keeps other replicas waiting. */
const MAX_UNUSED = 100

type HoldKind = Pick<HoldOptions, "lock">

interface Reservation extends HoldKind {
  /** Done once the store has answered. `hold` is then final. */
  readonly answered: Deferred.Deferred<void>
  hold: Hold | undefined
  expiry: Timer | undefined
  /** Waits for the release of a hold that went unused. */
  released: Effect.Effect<void> | undefined
}

/** The reservation of one loaded record. There is at most one, and exactly one of `collect` and `drop` takes it. */
export class Reservations {
  private readonly record: StoredRecord
  private readonly holder: string
  private readonly holds: Holds
  private readonly timers: Timers
  /** The kind of hold to reserve for the next call. While it is undefined, nothing is reserved. */
  private nextKind: HoldKind | undefined
  private current: Reservation | undefined

  constructor(record: StoredRecord, holder: string, holds: Holds, timers: Timers) {
    this.record = record
    this.holder = holder
    this.holds = holds
    this.timers = timers
  }

  /**
   * Says when the record was confirmed to be alive, if it was. The reservation lasts until the scope closes at most.
   * Call it only while the holder has no handler: one that waits for the lock would replace it (see `HoldOptions.holder`).
   */
  reserve(): Effect.Effect<number | undefined, never, Scope.Scope> {
    const { record, holder, nextKind } = this
    const { extension } = record
    if (!nextKind || !extension || this.current) return Effect.undefined
    const { lock } = nextKind
    const answered = Deferred.makeUnsafe<void>()
    const reservation: Reservation = { lock, answered, hold: undefined, expiry: undefined, released: undefined }
    this.current = reservation
    const drop = (): void => this.drop(reservation)
    // The request waits for the release, so that a shutdown, which waits for the request, leaves no lock behind.
    const finalizer = (): Effect.Effect<void> => {
      drop()
      return reservation.released ?? Effect.void
    }
    return Effect.addFinalizer(finalizer).pipe(
      Effect.andThen(this.holds.takeAndExtend({ key: record.key, lock, holder }, extension)),
      Effect.map(({ hold, confirmedAt }) => {
        reservation.hold = hold
        if (confirmedAt !== undefined) record.term.renew(confirmedAt)
        if (hold && this.current === reservation) reservation.expiry = this.timers.after(MAX_UNUSED, drop)
        else drop()
        Deferred.doneUnsafe(answered, Effect.void)
        return confirmedAt
      })
    )
  }

  /** Gives the reserved hold, if there is one of this kind. Each handler must ask, before it takes a hold itself. */
  collect({ lock }: HoldKind): Effect.Effect<Hold | undefined> {
    const { current } = this
    this.nextKind = { lock }
    if (!current) return Effect.undefined
    this.current = undefined
    this.timers.clear(current.expiry)
    return Effect.map(Deferred.await(current.answered), () => {
      if (current.lock === lock) return current.hold
      current.released = current.hold && this.holds.release(current.hold)
      return undefined
    })
  }

  private drop(reservation: Reservation): void {
    if (this.current !== reservation) return
    this.current = undefined
    this.timers.clear(reservation.expiry)
    if (!reservation.hold) return
    reservation.released = this.holds.release(reservation.hold)
    // Calls that take no turn must not go on locking out the turns of other replicas.
    if (reservation.lock) this.nextKind = undefined
  }
}
