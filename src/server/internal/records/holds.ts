/**
 * Tells other replicas that a conversation is in use. A hold is a record of its own beside the conversation's, so that
 * the store's clock decides when it lapses. A hold with a fixed name is a lock. `custody.ts` says who needs one.
 */
import { randomUUID } from "node:crypto"
import { Effect, Fiber, Option } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import { Term, untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { Timers } from "../../../core/internal/timers.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { whenAborted } from "../failures.ts"
import { type Extension, type RecordSpace, reported } from "./storedRecord.ts"

export interface HoldOptions {
  /** The key of the conversation's record. */
  readonly key: string
  /** Absent for a hold that others may share. */
  readonly lock?: "turn" | "create" | undefined
  /** A holder never asks twice for a lock at one time. A lock in its name is thus a leftover, which it may replace. */
  readonly holder: string
  /** Ends the wait for a lock. */
  readonly signal: AbortSignal
}

/** One taking of a hold. Its hold's value is `holder/serial`, and serials only grow. */
interface Use {
  readonly id: string
  readonly holder: string
  readonly serial: number
}

/** A hold that the store has confirmed. Its owner must pass it to `keep` or `release`. */
export interface Hold extends Use {
  readonly version: string
  readonly term: Term
}

export interface Holds {
  /** Waits for a hold. Fails as `store` if the store does not confirm it. */
  readonly take: (options: HoldOptions) => Effect.Effect<Hold, HostError>
  /**
   * Tries once for a hold, and extends a record in the same trip. `confirmedAt` is when that trip began, if the record
   * was extended. Without that there is no `hold` either.
   */
  readonly takeAndExtend: (
    options: Pick<HoldOptions, "key" | "lock" | "holder">,
    extension: Extension
  ) => Effect.Effect<{ readonly hold?: Hold | undefined; readonly confirmedAt?: number }>
  /** Renews a hold while `run` runs, and then releases it. */
  readonly keep: <A, E>(hold: Hold, onLapse: () => void, run: Effect.Effect<A, E>) => Effect.Effect<A, E>
  /** Begins the release at once. The result waits for it, for a short while. */
  readonly release: (hold: Hold) => Effect.Effect<void>
  readonly isHeld: (key: string) => Effect.Effect<boolean, StoreError>
}

const PAGE = 256
const FIRST_POLL = 5
const MAX_POLL = 100
/** How long a finished call waits for its release. After that it goes on in the background. */
const RELEASE_WAIT = 250

const isLive = (hold: SessionStore.Record): boolean => !hold.expired && !hold.claimed

/** A damaged hold cannot be released, and must not keep the others from it. */
const isCorrupt = ({ reason }: StoreError): boolean => reason === "corrupt"

/** Whether this use wrote the hold, or an earlier one of the same holder did. */
const isLeftBy = ({ value }: SessionStore.Record, { holder, serial }: Use): boolean =>
  value.startsWith(holder) && Number(value.slice(holder.length + 1)) <= serial

export const makeHolds = (holdSpace: RecordSpace, supervisor: Supervisor, timers: Timers): Holds => {
  const { store, space, holdTimeToLive: timeToLive } = holdSpace
  const now = (): number => supervisor.clock.currentTimeMillisUnsafe()
  /** Holds that may be in the store after their use, by id. */
  const unreleased = new Map<string, Use>()
  /**
   * For each hold that has no renewing fiber yet, the function that starts one. Most holds end before the next round, and
   * never need a fiber. The others get theirs within two rounds, when their first renewal is due.
   */
  const awaitingRenewal = new Set<() => void>()
  const renewalRound = timeToLive / 6
  let uses = 0

  const newUse = ({ key, lock, holder }: Pick<HoldOptions, "key" | "lock" | "holder">): Use => ({
    id: `${key}/${lock ?? randomUUID()}`,
    holder,
    serial: ++uses
  })

  const recordOf = ({ id, holder, serial }: Use) => ({ space, id, value: `${holder}/${serial}`, timeToLive })

  const holdOf = ({ id, holder, serial }: Use, version: string, since: number): Hold => ({
    id,
    holder,
    serial,
    version,
    term: new Term(timeToLive, since)
  })

  const releaseLater = (use: Use): Effect.Effect<void> => Effect.sync(() => void unreleased.set(use.id, use))

  /** Gives the hold's version, or nothing if another holder has the lock. It is safe to repeat after a failure. */
  const tryTake = Effect.fnUntraced(function* (use: Use) {
    const { id } = use
    const create = store.create(recordOf(use))
    const created = yield* create
    if (Option.isSome(created)) return created
    const other = yield* store.read({ space, id })
    if (Option.isSome(other)) {
      if (isLive(other.value) && !isLeftBy(other.value, use)) return Option.none<string>()
      yield* store.remove({ space, id, version: other.value.version })
    }
    return yield* create
  })

  /** Polls until the hold is taken. One failure may be one reset socket, so only a second in a row ends the wait. */
  const wait = Effect.fnUntraced(function* (use: Use, signal: AbortSignal) {
    for (let tries = 1; ; tries++) {
      const since = now()
      const taken = yield* Effect.retry(reported(holdSpace, tryTake(use)), { times: 1 })
      if (Option.isSome(taken)) return holdOf(use, taken.value, since)
      yield* Effect.raceFirst(Effect.sleep(backoff(tries, MAX_POLL, FIRST_POLL)), whenAborted(signal))
    }
  })

  // A write that failed may have been applied. A stray lock would stop turns, but a stray hold only delays a delete.
  const take: Holds["take"] = (options) =>
    Effect.suspend(() => {
      const use = newUse(options)
      return Effect.tapError(wait(use, options.signal), ({ reason }) =>
        options.lock && reason === "store" ? releaseLater(use) : Effect.void
      )
    })

  const takeAndExtend: Holds["takeAndExtend"] = (options, extend) =>
    Effect.suspend(() => {
      if (!store.createAndExtend) return Effect.succeed({})
      const [use, since] = [newUse(options), now()]
      return Effect.matchEffect(reported(holdSpace, store.createAndExtend({ create: recordOf(use), extend })), {
        onFailure: () => Effect.as(options.lock ? releaseLater(use) : Effect.void, {}),
        onSuccess: ({ version, extended }) => {
          const hold = Option.isSome(version) ? holdOf(use, version.value, since) : undefined
          if (extended) return Effect.succeed({ hold, confirmedAt: since })
          return Effect.as(hold ? release(hold) : Effect.void, {})
        }
      })
    })

  const release: Holds["release"] = (hold) => {
    const removed = store.remove({ space, id: hold.id, version: hold.version })
    const removal = supervisor.fork(
      "hold release",
      Effect.catch(removed, () => releaseLater(hold))
    )
    return Effect.callback((resume) => {
      const timer = timers.after(RELEASE_WAIT, () => resume(Effect.void))
      removal.addObserver(() => {
        timers.clear(timer)
        resume(Effect.void)
      })
    })
  }

  const keep: Holds["keep"] = Effect.fnUntraced(function* (hold, onLapse, run) {
    const { id, version, term } = hold
    let renewing: Fiber.Fiber<void> | undefined
    const startRenewing = (): void => {
      awaitingRenewal.delete(startRenewing)
      const lapsed = untilLapsed(store.extend({ space, id, version, timeToLive }), term)
      renewing = supervisor.loop("hold renewal", Effect.map(lapsed, onLapse))
    }
    if (now() - term.renewedAt < renewalRound) awaitingRenewal.add(startRenewing)
    else startRenewing()
    // Only the host's teardown interrupts this. The handler may then be running still, so its hold is left to lapse.
    const exit = yield* Effect.exit(run)
    awaitingRenewal.delete(startRenewing)
    if (renewing) yield* Fiber.interrupt(renewing)
    yield* release(hold)
    return yield* exit
  })

  const retryReleases = Effect.gen(function* () {
    for (const [id, use] of unreleased) {
      const found = yield* Effect.catchIf(store.read({ space, id }), isCorrupt, () => Effect.succeedNone)
      if (Option.isSome(found) && isLeftBy(found.value, use)) {
        yield* store.remove({ space, id, version: found.value.version })
      }
      if (unreleased.get(id) === use) unreleased.delete(id)
    }
  })

  const removeLapsed = Effect.flatMap(store.claim({ space, limit: PAGE, timeToLive }), (lapsed) =>
    Effect.forEach(lapsed, ({ id, version }) => store.remove({ space, id, version }), { discard: true })
  )

  supervisor.every(
    "hold renewals",
    renewalRound,
    Effect.sync(() => awaitingRenewal.forEach((startRenewing) => startRenewing()))
  )
  supervisor.every("hold release retries", timeToLive / 30, Effect.ignore(retryReleases))
  supervisor.every("lapsed hold sweep", timeToLive, Effect.ignore(removeLapsed))

  return {
    take,
    takeAndExtend,
    keep,
    release,
    isHeld: (key) =>
      Effect.map(
        store.list({ space, prefix: `${key}/`, limit: PAGE }),
        (holds) => holds.length === PAGE || holds.some(isLive)
      )
  }
}
