/**
 * Tells other replicas that a conversation is in use. A hold is a record of its own beside the conversation's, so that
 * the store's clock decides when it lapses. A hold with a fixed name is a lock.
 *
 * A handler writes its hold, and then checks that the conversation's record is alive. The reaper ends or claims that
 * record, and then looks for holds. So at least one of the two sees the other.
 */
import { randomUUID } from "node:crypto"
import { Clock, Effect, Fiber, Option, Result } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { backoff } from "../../../core/internal/backoff.ts"
import { untilLapsed } from "../../../core/internal/store/renewal.ts"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { hostError, whenAborted } from "../failures.ts"
import type { RecordSpace } from "./storedRecord.ts"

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
  /**
   * Keeps a hold while `run` runs. If the store is away, `run` starts all the same, with `confirmed` false, so that open
   * sessions keep working. The hold then lapses unless the store returns in time.
   */
  readonly during: <A, E>(
    options: HoldOptions,
    run: (confirmed: boolean) => Effect.Effect<A, E>
  ) => Effect.Effect<A, E | HostError>
  readonly isHeld: (key: string) => Effect.Effect<boolean, StoreError>
}

const PAGE = 256
const FIRST_POLL = 5
const MAX_POLL = 100
/** How long a finished call waits for its release. After that it goes on in the background. */
const RELEASE_WAIT = 250

const isLive = (hold: SessionStore.Record): boolean => !hold.expired && !hold.claimed

export const makeHolds = (holdSpace: RecordSpace, supervisor: Supervisor): Holds => {
  const { store, space, holdTimeToLive: timeToLive, onError } = holdSpace
  /** Holds that may still be in the store after their use, by id. */
  const unreleased = new Map<string, { readonly value: string; readonly lapsesAt: number }>()
  let serial = 0

  const take = Effect.fnUntraced(function* (id: string, value: string, holder: string) {
    const created = yield* store.create({ space, id, value, timeToLive })
    if (Option.isSome(created)) return created
    const other = yield* store.read({ space, id })
    if (Option.isSome(other)) {
      if (isLive(other.value) && !other.value.value.startsWith(holder)) return Option.none<string>()
      yield* store.remove({ space, id, version: other.value.version })
    }
    return yield* store.create({ space, id, value, timeToLive })
  })

  /** Polls until the hold is taken, or the store is away. In that case there is no `version`. */
  const wait = Effect.fnUntraced(function* (
    attempt: Effect.Effect<Option.Option<string>, StoreError>,
    signal: AbortSignal
  ) {
    let othersUntil = -Infinity
    for (let tries = 1; ; tries++) {
      const since = yield* Clock.currentTimeMillis
      const taken = yield* Effect.result(attempt)
      if (Result.isFailure(taken)) {
        onError(taken.failure)
        // If another holder has been seen, it may run on until its hold lapses, even while the store is away.
        if (since >= othersUntil) return { version: undefined, since: yield* Clock.currentTimeMillis }
      } else if (Option.isSome(taken.success)) {
        return { version: taken.success.value, since }
      } else {
        othersUntil = (yield* Clock.currentTimeMillis) + timeToLive
      }
      yield* Effect.raceFirst(Effect.sleep(backoff(tries, MAX_POLL, FIRST_POLL)), whenAborted(signal))
    }
  })

  const releaseLater = (id: string, value: string): Effect.Effect<void> =>
    Effect.map(Clock.currentTimeMillis, (now) => void unreleased.set(id, { value, lapsesAt: now + timeToLive }))

  const during: Holds["during"] = Effect.fnUntraced(function* ({ key, lock, holder, signal, onLapse }, run) {
    const id = `${key}/${lock ?? randomUUID()}`
    const value = `${holder}/${++serial}`
    const attempt = take(id, value, holder)
    const first = yield* wait(attempt, signal)
    let version: string | undefined = first.version
    const renew = Effect.suspend((): Effect.Effect<boolean, StoreError | HostError> => {
      if (version !== undefined) return store.extend({ space, id, version, timeToLive })
      return Effect.flatMap(attempt, (taken) => {
        version = Option.getOrUndefined(taken)
        return version === undefined ? Effect.fail(hostError("store")) : Effect.succeed(true)
      })
    })
    const renewing = supervisor.loop("hold renewal", Effect.map(untilLapsed(renew, timeToLive, first.since), onLapse))
    // Only the host's teardown interrupts this. The handler may then be running still, so its hold is left to lapse.
    const exit = yield* Effect.exit(run(version !== undefined))
    yield* Fiber.interrupt(renewing)
    if (version === undefined) {
      if (lock) yield* releaseLater(id, value)
    } else {
      const release = Effect.catch(store.remove({ space, id, version }), () => releaseLater(id, value))
      yield* Effect.timeoutOption(Fiber.await(supervisor.fork("hold release", release)), RELEASE_WAIT)
    }
    return yield* exit
  })

  const retryReleases = Effect.gen(function* () {
    const now = yield* Clock.currentTimeMillis
    for (const [id, hold] of unreleased) if (hold.lapsesAt <= now) unreleased.delete(id)
    for (const [id, hold] of unreleased) {
      const found = yield* store.read({ space, id })
      if (Option.isSome(found) && found.value.value === hold.value) {
        yield* store.remove({ space, id, version: found.value.version })
      }
      if (unreleased.get(id) === hold) unreleased.delete(id)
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
