/**
 * Tells other replicas that a conversation is in use. A hold is a record of its own beside the conversation's, so that
 * the store's clock decides when it lapses. A hold with a fixed name is a lock. `custody.ts` says who needs one.
 */
import { randomUUID } from "node:crypto"
import { Clock, Effect, Fiber, Option } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import { Term, untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { whenAborted } from "../failures.ts"
import { type RecordSpace, reported } from "./storedRecord.ts"

export interface HoldOptions {
  /** The key of the conversation's record. */
  readonly key: string
  /** Absent for a hold that others may share. */
  readonly lock?: "turn" | "create" | undefined
  /** A holder never asks twice for a lock at one time. A lock in its name is thus a leftover, which it may replace. */
  readonly holder: string
  /** Ends the wait for a lock. */
  readonly signal: AbortSignal
  readonly onLapse: () => void
}

export interface Holds {
  /** Keeps a hold while `run` runs. Fails as `store`, without calling `run`, if the store does not confirm the hold. */
  readonly during: <A, E>(
    options: HoldOptions,
    run: (term: Term) => Effect.Effect<A, E>
  ) => Effect.Effect<A, E | HostError>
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

/** One call of `during`. Its hold's value is `holder/serial`, and serials only grow. */
interface Use {
  readonly holder: string
  readonly serial: number
}

/** Whether this use wrote the hold, or an earlier one of the same holder did. */
const isLeftBy = ({ value }: SessionStore.Record, { holder, serial }: Use): boolean =>
  value.startsWith(holder) && Number(value.slice(holder.length + 1)) <= serial

export const makeHolds = (holdSpace: RecordSpace, supervisor: Supervisor): Holds => {
  const { store, space, holdTimeToLive: timeToLive } = holdSpace
  /** Holds that may be in the store after their use, by id. */
  const unreleased = new Map<string, Use>()
  let uses = 0

  /** Gives the hold's version, or nothing if another holder has the lock. It is safe to repeat after a failure. */
  const take = Effect.fnUntraced(function* (id: string, use: Use) {
    const create = store.create({ space, id, value: `${use.holder}/${use.serial}`, timeToLive })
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
  const wait = Effect.fnUntraced(function* (id: string, use: Use, signal: AbortSignal) {
    for (let tries = 1; ; tries++) {
      const since = yield* Clock.currentTimeMillis
      const taken = yield* Effect.retry(reported(holdSpace, take(id, use)), { times: 1 })
      if (Option.isSome(taken)) return { version: taken.value, term: new Term(timeToLive, since) }
      yield* Effect.raceFirst(Effect.sleep(backoff(tries, MAX_POLL, FIRST_POLL)), whenAborted(signal))
    }
  })

  const during: Holds["during"] = Effect.fnUntraced(function* ({ key, lock, holder, signal, onLapse }, run) {
    const id = `${key}/${lock ?? randomUUID()}`
    const use = { holder, serial: ++uses }
    const releaseLater = Effect.sync(() => unreleased.set(id, use))
    // A write that failed may have been applied. A stray lock would stop turns, but a stray hold only delays a delete.
    const { version, term } = yield* Effect.tapError(wait(id, use, signal), ({ reason }) =>
      lock && reason === "store" ? releaseLater : Effect.void
    )
    const lapsed = untilLapsed(store.extend({ space, id, version, timeToLive }), term)
    const renewing = supervisor.loop("hold renewal", Effect.map(lapsed, onLapse))
    // Only the host's teardown interrupts this. The handler may then be running still, so its hold is left to lapse.
    const exit = yield* Effect.exit(run(term))
    yield* Fiber.interrupt(renewing)
    const release = Effect.catch(store.remove({ space, id, version }), () => releaseLater)
    yield* Effect.timeoutOption(Fiber.await(supervisor.fork("hold release", release)), RELEASE_WAIT)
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

  supervisor.every("hold release retries", timeToLive / 30, Effect.ignore(retryReleases))
  supervisor.every("lapsed hold sweep", timeToLive, Effect.ignore(removeLapsed))

  return {
    during,
    isHeld: (key) =>
      Effect.map(
        store.list({ space, prefix: `${key}/`, limit: PAGE }),
        (holds) => holds.length === PAGE || holds.some(isLive)
      )
  }
}
