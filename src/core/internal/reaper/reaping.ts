/**
 * The machine behind `Reaper` and the host's reaper.
 *
 * An orphan's record is removed only after its delete has succeeded, so at every instant it
 * is deleted or tracked. `waiting` is only this process's share of the work. In a shared store, whatever is dropped
 * from it expires and is swept up again, here or elsewhere.
 */
import { type Cause, Clock, Effect, Exit, Latch, Option, Queue, Result, type Scope, Semaphore } from "effect"
import { StoreError } from "../../Errors.ts"
import type { SessionStore } from "../../SessionStore.ts"
import { metricsOf } from "../metrics.ts"
import type * as Opt from "../options.ts"
import { Term, untilLapsed } from "../store/renewal.ts"
import { Supervisor } from "../supervisor.ts"
import { Timers } from "../timers.ts"
import type { reaperOptions } from "./options.ts"
import { delayAfter, Outage } from "./outage.ts"
import { Pace } from "./pace.ts"
import { makeSalvage, type Salvage, type SalvageOptions } from "./salvage.ts"

const SWEEP_BATCH = 128
/** The pause between two sweeps while there is more to claim. */
const SWEEP_PAUSE = 50
/** How many batches `drain` looks through for an expired record, before it assumes that there is one. */
const MAX_BATCHES_LISTED = 32
/** A warning names an id that has failed this many times while others succeed. */
const FAILURES_BEFORE_WARNING = 3
const MAX_REPORTED = 10_000

export interface Settings extends Opt.Values<typeof reaperOptions> {
  /** In logs, and the `name` label of metrics. */
  readonly name: string
  readonly store: SessionStore.Service
  readonly space: string
  /** Whether another process may work on this space, or may have left work in it. */
  readonly isSharedStore: boolean
  /** Reads a record's value, and gives the delete that it calls for. */
  readonly deletion: (record: Tracked) => Result.Result<Effect.Effect<unknown, unknown>, StoreError>
  /** An orphan for which this is true is not deleted yet. An orphan must never gain a new user. */
  readonly inUse?: (id: string) => Effect.Effect<boolean, StoreError>
  /** In how many milliseconds expired records may be claimed. It is asked before each claim. Default: at once. */
  readonly claimDelay?: Effect.Effect<number, StoreError> | undefined
  /** For a space that also has records which are not orphans yet. */
  readonly salvage?: Pick<SalvageOptions, "onEmptied" | "asOrphan" | "onSalvaged">
}

export interface Tracked {
  readonly id: string
  readonly value: string
  readonly version: string
}

export interface Reaping {
  /** Takes on an orphan whose record is in the store. */
  readonly add: (record: Tracked) => void
  readonly stats: () => { readonly backlog: number; readonly deleted: number; readonly failures: number }
  readonly isFull: () => boolean
  /** Once its scope has closed it takes on nothing, and nobody waits for it. */
  readonly isStopped: () => boolean
  /** Waits until the backlog is empty. */
  readonly settled: Effect.Effect<void>
  /** `settled`, after a sweep. If a record has expired, it waits out the `claimDelay`. */
  readonly drain: Effect.Effect<void>
  readonly salvage: Salvage
}

interface Orphan {
  readonly id: string
  value: string
  version: string
  tried: boolean
  failures: number
  /** The `value` for which `delete` has succeeded. If `value` is still the same, only the record is left to remove. */
  deleted: string | undefined
}

type AttemptResult = "deleted" | "in use" | "not ours" | "put off"

interface Failure {
  readonly reason: "delete" | "timeout" | "store"
  readonly cause: Cause.Cause<unknown> | StoreError | string
}

export const make = Effect.fnUntraced(function* (settings: Settings): Effect.fn.Return<Reaping, never, Scope.Scope> {
  const { name, store, space, isSharedStore, holdTimeToLive: timeToLive } = settings
  const supervisor = yield* Supervisor.make(name)
  const metrics = metricsOf("reaper", { name }, supervisor.context)
  const showBacklog = metrics.gauge("backlog", "Orphans waiting to be deleted")
  const countDeleted = metrics.counter("deleted_total", "Orphans deleted")
  const countFailure = metrics.counter("failures_total", "Failures of the reaper, by where the fault lay", "reason")
  const waiting = new Map<string, Orphan>()
  const ready = yield* Queue.unbounded<Orphan>()
  const empty = Latch.makeUnsafe(true)
  const outage = new Outage()
  const probing = Semaphore.makeUnsafe(1)
  const reported = new Set<string>()
  const totals = { deleted: 0, failures: 0 }
  const pace = new Pace(settings.concurrency, supervisor)
  const timers = new Timers(supervisor)
  const stopped = Latch.makeUnsafe(false)

  const add = ({ id, value, version }: Tracked): void => {
    if (stopped.isOpen()) return
    const known = waiting.get(id)
    if (known) {
      known.value = value
      known.version = version
      return
    }
    const orphan = { id, value, version, tried: false, failures: 0, deleted: undefined }
    waiting.set(id, orphan)
    showBacklog(waiting.size)
    empty.closeUnsafe()
    Queue.offerUnsafe(ready, orphan)
  }

  const drop = (orphan: Orphan): void => {
    waiting.delete(orphan.id)
    showBacklog(waiting.size)
    if (waiting.size === 0) empty.openUnsafe()
  }

  const salvage: Salvage = store.durable
    ? makeSalvage({
        name,
        store,
        space,
        timeToLive,
        limit: settings.maxBacklog,
        onEmptied: () => [...waiting.values(), ...(settings.salvage?.onEmptied() ?? [])],
        asOrphan: settings.salvage?.asOrphan ?? ((value) => value),
        onSalvaged: (record) => {
          settings.salvage?.onSalvaged(record)
          add(record)
        }
      })
    : { remember: () => {}, check: Effect.void }

  const later = (orphan: Orphan, delay: number): void => {
    supervisor.fork("reaper retry", Effect.andThen(Effect.sleep(delay), Queue.offer(ready, orphan)))
  }

  const unreadable = (id: string, error: StoreError): Effect.Effect<void> => {
    countFailure("unreadable")
    if (reported.has(id) || reported.size >= MAX_REPORTED) return Effect.void
    reported.add(id)
    return Effect.annotateLogs(Effect.logWarning(`${name}: ${error.message}`), { record: JSON.stringify(id) })
  }

  const runDelete = (deletion: Effect.Effect<unknown, unknown>): Effect.Effect<unknown, Failure> =>
    timers.limit(
      Effect.catchCause(deletion, (cause) => Effect.fail<Failure>({ reason: "delete", cause })),
      settings.timeout,
      () => Effect.fail<Failure>({ reason: "timeout", cause: `No answer within ${settings.timeout} ms.` })
    )

  const attempt = Effect.fnUntraced(function* (orphan: Orphan): Effect.fn.Return<AttemptResult, Failure | StoreError> {
    const { id, value } = orphan
    let { version } = orphan
    const takenAt = yield* Clock.currentTimeMillis
    const isProbe = outage.isOn
    const deletion = settings.deletion(orphan)
    if (Result.isFailure(deletion)) return yield* Effect.as(unreadable(id, deletion.failure), "not ours" as const)
    if (orphan.deleted !== value) {
      // `inUse` is asked before the claim, so that the claim fails if the last user changed the record as it left.
      if (settings.inUse && (yield* settings.inUse(id))) return "in use"
      // An outage that began while the orphan waited for its permit is left to the probes.
      const deleteUnlessOutage = Effect.suspend(() =>
        outage.isOn && !isProbe ? Effect.succeed(false) : Effect.as(runDelete(deletion.success), true)
      )
      let run = pace.withPermit(takenAt, deleteUnlessOutage)
      if (isSharedStore) {
        const term = new Term(timeToLive, yield* Clock.currentTimeMillis)
        const claimed = yield* store.write({ space, id, version, value, timeToLive })
        if (Option.isNone(claimed)) return "not ours"
        orphan.version = version = claimed.value
        const lapsed = untilLapsed(store.extend({ space, id, version, timeToLive }), term)
        const failure: Failure = { reason: "store", cause: "The claim on it lapsed." }
        run = Effect.raceFirst(run, Effect.andThen(lapsed, Effect.fail(failure)))
      }
      if (!(yield* run)) return "put off"
      orphan.deleted = value
      if (orphan.value !== value) return "not ours"
    }
    yield* store.remove({ space, id, version: orphan.version })
    return "deleted"
  })

  const succeeded = (orphan: Orphan): Effect.Effect<void> => {
    const recovered = outage.isOn
    outage.succeeded()
    totals.deleted++
    countDeleted()
    drop(orphan)
    if (Queue.sizeUnsafe(ready) > 0) pace.addHelper(reapNext)
    return recovered ? Effect.logInfo(`${name}: deletes work again.`) : Effect.void
  }

  const failed = (orphan: Orphan, { reason, cause }: Failure): Effect.Effect<void> => {
    totals.failures++
    countFailure(reason)
    later(orphan, delayAfter(++orphan.failures))
    if (outage.failed(orphan.failures)) {
      return Effect.logWarning(`${name}: deletes keep failing, so the reaper backs off. No orphan is dropped.`, cause)
    }
    if (outage.isOn || orphan.failures !== FAILURES_BEFORE_WARNING) return Effect.void
    const warning = Effect.logWarning(`${name}: one orphan keeps failing to be deleted. It stays tracked.`, cause)
    return Effect.annotateLogs(warning, { record: JSON.stringify(orphan.id) })
  }

  /** Another process has claimed or reaped it, unless the store has lost it. */
  const leaveToOthers = (orphan: Orphan): void => {
    salvage.remember({ id: orphan.id, value: orphan.value })
    drop(orphan)
  }

  const reap = (orphan: Orphan): Effect.Effect<void> => {
    const { version } = orphan
    orphan.tried = true
    return Effect.matchEffect(attempt(orphan), {
      onFailure: (error) => failed(orphan, error instanceof StoreError ? { reason: "store", cause: error } : error),
      onSuccess: (outcome) => {
        if (outcome === "deleted") return succeeded(orphan)
        const addedAgain = orphan.version !== version
        if (outcome === "put off") Queue.offerUnsafe(ready, orphan)
        else if (outcome === "in use" || addedAgain) later(orphan, Math.min(timeToLive / 15, 1000))
        else leaveToOthers(orphan)
        return Effect.void
      }
    }).pipe(Effect.tapDefect(() => Effect.sync(() => waiting.has(orphan.id) && later(orphan, 0))))
  }

  const reapNext = (): Effect.Effect<void> | undefined => {
    const taken = outage.isOn ? undefined : Queue.takeUnsafe(ready)
    return taken && Exit.isSuccess(taken) ? reap(taken.value) : undefined
  }

  /** Swaps an orphan for the newest untried one: what looks like an outage may be a long run of ids that fail alone. */
  const newest = (orphan: Orphan): Effect.Effect<Orphan> =>
    Effect.map(Queue.clear(ready), (queued) => {
      const line = [orphan, ...queued]
      const newestUntried = line.findLastIndex(({ tried }) => !tried)
      const [chosen = orphan] = line.splice(Math.max(newestUntried, 0), 1)
      Queue.offerAllUnsafe(ready, line)
      return chosen
    })

  /** In an outage, one attempt is made at a time, each after a longer wait. */
  const probe = (orphan: Orphan): Effect.Effect<void> =>
    Effect.suspend(() =>
      outage.isOn
        ? Effect.as(Effect.delay(Effect.flatMap(newest(orphan), reap), outage.nextDelay()), true)
        : Effect.succeed(false)
    ).pipe(
      probing.withPermits(1),
      Effect.flatMap((done) => (done ? Effect.void : reap(orphan)))
    )

  const work = Effect.forever(Effect.flatMap(Queue.take(ready), (orphan) => (outage.isOn ? probe : reap)(orphan)))

  const claimExpired = Effect.gen(function* () {
    const delay = yield* settings.claimDelay ?? Effect.succeed(0)
    if (delay > 0) return delay
    const records = yield* store.claim({ space, limit: SWEEP_BATCH, timeToLive })
    records.forEach(add)
    return records.length === SWEEP_BATCH ? 0 : Infinity
  })

  const sweeping = Semaphore.makeUnsafe(1)
  /**
   * Claims what has expired, and says in how many milliseconds it could claim more: `Infinity` if it knows of no more.
   * One at a time, so that `drain` overtakes none.
   */
  const sweep: Effect.Effect<number> = Effect.suspend(() => {
    if (!isSharedStore || stopped.isOpen()) return Effect.succeed(Infinity)
    if (waiting.size >= settings.maxBacklog || Queue.sizeUnsafe(ready) >= SWEEP_BATCH) return Effect.succeed(0)
    return Effect.orElseSucceed(claimExpired, () => {
      countFailure("store")
      return Infinity
    })
  }).pipe(sweeping.withPermits(1))

  const hasExpired = Effect.gen(function* () {
    let after: string | undefined
    for (let batch = 0; batch < MAX_BATCHES_LISTED; batch++) {
      const records = yield* store.list({ space, prefix: "", after, limit: SWEEP_BATCH })
      if (records.some(({ expired }) => expired)) return true
      if (records.length < SWEEP_BATCH) return false
      after = records.at(-1)?.id
    }
    return true
  }).pipe(Effect.orElseSucceed(() => true))

  const drain = Effect.gen(function* () {
    yield* salvage.check
    while (true) {
      const delay = yield* sweep
      yield* empty.await
      if (delay === Infinity || (delay > 0 && !(yield* hasExpired))) return
      if (delay > 0) yield* Effect.timeoutOption(stopped.await, delay)
    }
  })

  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      stopped.openUnsafe()
      showBacklog(0)
      empty.openUnsafe()
    })
  )
  for (let worker = 0; worker < settings.concurrency; worker++) supervisor.loop("reaper worker", work)
  if (store.durable)
    supervisor.loop("store check", Effect.forever(Effect.andThen(salvage.check, Effect.sleep(timeToLive / 3))))
  if (isSharedStore) {
    const pause = (delay: number): Effect.Effect<void> =>
      Effect.sleep(Math.min(settings.sweepInterval, delay || SWEEP_PAUSE))
    supervisor.loop("reaper sweep", Effect.forever(Effect.flatMap(sweep, pause)))
  }

  return {
    add,
    stats: () => ({ backlog: waiting.size, ...totals }),
    isFull: () => waiting.size >= settings.maxBacklog,
    isStopped: () => stopped.isOpen(),
    settled: empty.await,
    drain,
    salvage
  }
})
