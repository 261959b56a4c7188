/**
 * Who may serve a conversation and who may delete it, where replicas share a durable store.
 *
 * Any replica may lose the store or stall, and the others cannot tell that from its death. So a replica acts only on
 * what the store has confirmed, and only within the `Term` of that confirmation. A failure of the store grants nothing.
 *
 * 1. A request is answered only within the term of its record's deadline.
 * 2. A handler or `create` starts only within the term of a hold, and a handler is aborted when that term ends. The hold
 *    is written first, and the record is then confirmed to be alive. Turns share one hold, a lock, and so do `create`s.
 *    A record that no other replica can load or end needs no hold: its own deadline serves as one. `reservation.ts` writes
 *    the hold, confirms the record and extends its deadline in one trip.
 * 3. An expired record is claimed only by a replica that has had the store for one `holdTimeToLive` without a break.
 *    After an outage, the record's own replica thus has that long to report its use.
 * 4. A conversation is deleted only when its record has ended or been claimed, and then no hold is found. Nothing is
 *    deleted for one `holdTimeToLive` after the store has lost its data, since the holds went with it.
 *
 * Rules 2 and 4 take their two steps in opposite orders, so a handler or a reaper sees the other. A term ends a fifth
 * of a time to live before the store's deadline. So turns never overlap, and nothing is deleted under a handler, as long
 * as one that is aborted, or stalled, is done within that fifth.
 */
import { Effect, Fiber } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { type Term, untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HostError } from "../../HostError.ts"
import { fail } from "../failures.ts"
import type { Contact } from "./contact.ts"
import type { Hold, HoldOptions, Holds } from "./holds.ts"
import type { Reservations } from "./reservation.ts"
import type { StoredRecord } from "./storedRecord.ts"

/** Extends a record's deadline from now. It fails as `gone` if the record has ended, and as `store` if that is unknown. */
type Confirm = Effect.Effect<void, HostError>

/** Fails once a hold's term has ended. Run it last before users' code: after a stall, the abort may come too late. */
export type StillHeld = Effect.Effect<void, HostError>

export interface HoldRequest extends Omit<HoldOptions, "key"> {
  readonly record: StoredRecord
  readonly confirm: Confirm
  readonly onLapse: () => void
  /** The record's reservations, which are asked for a hold before the store is. */
  readonly reservations?: Reservations | undefined
}

export interface Custody {
  /** Rule 1. */
  readonly mayAnswer: (record: StoredRecord, confirm: Confirm) => Effect.Effect<void, HostError>
  /** Rule 2. Fails as `store`, without calling `run`, if the store does not confirm the hold and the record. */
  readonly holding: <A, E>(
    request: HoldRequest,
    run: (stillHeld: StillHeld) => Effect.Effect<A, E>
  ) => Effect.Effect<A, E | HostError>
  /** Rule 3: in how many milliseconds expired records may be claimed. Ask just before each claim. */
  readonly claimDelay: Effect.Effect<number, StoreError>
  /** Rule 3: whether an expired record may yet turn out to be in use. */
  readonly isExpiryInDoubt: () => boolean
  /** Rule 4, for a record that has ended or been claimed. */
  readonly mayBeInUse: (key: string) => Effect.Effect<boolean, StoreError>
  /** Rule 4. */
  readonly holdsWereLost: () => void
}

/** One failure may be one reset socket. */
const twice = <A>(operation: Effect.Effect<A, HostError>): Effect.Effect<A, HostError> =>
  Effect.retry(operation, { times: 1, while: ({ reason }) => reason === "store" })

export const makeCustody = (
  contact: Contact,
  holds: Holds,
  holdTimeToLive: number,
  supervisor: Supervisor
): Custody => {
  const now = (): number => supervisor.clock.currentTimeMillisUnsafe()
  let holdsLostAt = -Infinity

  const within = (term: Term): Effect.Effect<void, HostError> =>
    Effect.suspend(() => (now() < term.endsAt ? Effect.void : fail("store")))

  const mayAnswer: Custody["mayAnswer"] = (record, confirm) =>
    Effect.catch(confirm, (error) => {
      if (error.reason !== "store") return Effect.fail(error)
      return now() < record.term.endsAt ? Effect.void : confirm
    })

  const holding: Custody["holding"] = (request, run) => {
    const { record, confirm, lock, holder, signal, onLapse, reservations } = request
    if (record.policy.isShared) {
      const keep = (hold: Hold, confirmed: Confirm) =>
        holds.keep(
          hold,
          onLapse,
          Effect.flatMap(confirmed, () => run(within(hold.term)))
        )
      return Effect.flatMap(reservations?.collect(request) ?? Effect.undefined, (reserved) =>
        reserved
          ? keep(reserved, Effect.void)
          : Effect.flatMap(holds.take({ key: record.key, lock, holder, signal }), (hold) => keep(hold, twice(confirm)))
      )
    }
    return Effect.flatMap(mayAnswer(record, confirm), () => {
      const lapsed = untilLapsed(Effect.as(record.extend(), true), record.term)
      const renewing = supervisor.loop("hold renewal", Effect.map(lapsed, onLapse))
      return Effect.ensuring(
        Effect.suspend(() => run(within(record.term))),
        Fiber.interrupt(renewing)
      )
    })
  }

  const doubtLeft = (): number => Math.max(holdTimeToLive - contact.steadyFor(), 0)

  return {
    mayAnswer,
    holding,
    // Without the probe, a claim sent to a store that hangs would be the first thing that it does when it wakes.
    claimDelay: Effect.map(contact.probe, doubtLeft),
    isExpiryInDoubt: () => doubtLeft() > 0,
    mayBeInUse: (key) => (now() < holdsLostAt + holdTimeToLive ? Effect.succeed(true) : holds.isHeld(key)),
    holdsWereLost: () => {
      holdsLostAt = now()
    }
  }
}
