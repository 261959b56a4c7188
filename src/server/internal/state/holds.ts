/**
 * Says, across replicas, that a conversation is in use. A hold is a record of its own beside the conversation's, so
 * that the store's clock judges when it lapses. One with a fixed name is a lock.
 *
 * A user writes its hold and then checks that the conversation is alive; the reaper kills the conversation and then
 * looks for holds. So at least one of them sees the other.
 */
import { randomUUID } from "node:crypto"
import { Clock, Effect, Fiber, Option, Result, type Scope } from "effect"
import type { StoreError } from "../../../core/Errors.ts"
import { untilLapsed } from "../../../core/internal/store/renewal.ts"
import { Supervisor } from "../../../core/internal/supervisor.ts"
import type { SessionStore } from "../../../core/SessionStore.ts"
import type { HostError } from "../../HostError.ts"
import { hostError, whenAborted } from "../failures.ts"
import type { Table } from "./row.ts"

export interface Request {
  /** The conversation's record. */
  readonly key: string
  /** Absent for a hold that others may share. */
  readonly lock?: "turn" | "create" | undefined
  /** Asks for a lock only once at a time, so it may take over one that it failed to release. */
  readonly holder: string
  /** Ends the wait for a lock. */
  readonly signal: AbortSignal
  readonly onLapse: () => void
}

export interface Holds {
  /**
   * Holds while `run` runs. If the store is away, `run` starts all the same and is told so: what is open keeps
   * working. The hold then lapses unless the store returns in time.
   */
  readonly during: <A, E>(
    request: Request,
    run: (confirmed: boolean) => Effect.Effect<A, E>
  ) => Effect.Effect<A, E | HostError>
  readonly isHeld: (key: string) => Effect.Effect<boolean, StoreError>
}

const PAGE = 256
const MAX_POLL = 100
/** How long a finished call waits for its release. After that it goes on in the background. */
const RELEASE_WAIT = 250

const isLive = (hold: SessionStore.Record): boolean => !hold.expired && !hold.claimed

export const make = Effect.fnUntraced(function* (table: Table): Effect.fn.Return<Holds, never, Scope.Scope> {
  const { store, space, holdTimeToLive: timeToLive } = table
  const supervisor = yield* Supervisor.make("host")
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

  const wait = Effect.fnUntraced(function* (
    attempt: Effect.Effect<Option.Option<string>, StoreError>,
    signal: AbortSignal
  ) {
    let othersUntil = -Infinity
    for (let pause = 5; ; pause = Math.min(2 * pause, MAX_POLL)) {
      const since = yield* Clock.currentTimeMillis
      const taken = yield* Effect.result(attempt)
      if (Result.isFailure(taken)) {
        yield* table.onError(taken.failure)
        // A holder that was seen may run on until its hold lapses, store or no store.
        if (since >= othersUntil) return { version: undefined, since: yield* Clock.currentTimeMillis }
      } else if (Option.isSome(taken.success)) {
        return { version: taken.success.value, since }
      } else {
        othersUntil = (yield* Clock.currentTimeMillis) + timeToLive
      }
      yield* Effect.raceFirst(Effect.sleep(pause), whenAborted(signal))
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
    const renewing = supervisor.fork("hold", Effect.map(untilLapsed(renew, timeToLive, first.since), onLapse))
    // Only the host's teardown interrupts this. The handler may then be running still, so its hold is left to lapse.
    const exit = yield* Effect.exit(run(version !== undefined))
    yield* Fiber.interrupt(renewing)
    if (version === undefined) {
      if (lock) yield* releaseLater(id, value)
    } else {
      const releasing = supervisor.fork(
        "hold",
        Effect.catch(store.remove({ space, id, version }), () => releaseLater(id, value))
      )
      yield* Effect.timeoutOption(Fiber.await(releasing), RELEASE_WAIT)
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

  const every = (interval: number, chore: Effect.Effect<void, StoreError>): void =>
    void supervisor.fork("hold", Effect.forever(Effect.delay(Effect.exit(chore), interval)))
  every(timeToLive / 30, retryReleases)
  every(timeToLive, removeLapsed)

  return {
    during,
    isHeld: (key) =>
      Effect.map(
        store.list({ space, prefix: `${key}/`, limit: PAGE }),
        (holds) => holds.length === PAGE || holds.some(isLive)
      )
  }
})
