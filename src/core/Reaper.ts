import { type Duration, Effect, Option, Result, Schema, type Scope } from "effect"
import { type InvalidConfig, StoreError } from "./Errors.ts"
import * as Opt from "./internal/options.ts"
import { reaperOptions, storeOptions } from "./internal/reaper/options.ts"
import * as Reaping from "./internal/reaper/reaping.ts"
import { boundedStore } from "./internal/store/boundedStore.ts"
import * as RecordFormat from "./internal/store/recordFormat.ts"
import { Supervisor } from "./internal/supervisor.ts"
import { SessionStore } from "./SessionStore.ts"

/**
 * Deletes things in the background, with a fixed number of workers. An id is always either deleted or still tracked,
 * whatever fails, hangs or is interrupted.
 *
 * It keeps its records in the `SessionStore` in context, or else in memory. With a durable store it also deletes what
 * another process added and did not finish, each orphan claimed by one process at a time.
 */
export interface Reaper {
  /**
   * Records an orphan and returns; no delete is waited for. An id that is already tracked is left as it is. Fails with
   * reason `"limit"` at `maxBacklog`, for an id that is empty or over 256 bytes, and for `data` over 64 KiB;
   * with `"unavailable"` once it has stopped, unless it was given a store in which to leave the orphan.
   */
  readonly add: (orphan: Orphan) => Effect.Effect<void, StoreError>
  /** Waits until the backlog is empty. Closing the scope does not: it stops the reaper at once. */
  readonly drain: Effect.Effect<void>
  readonly stats: Effect.Effect<Stats>
}

export interface Orphan {
  readonly id: string
  /** Whatever `delete` needs besides the id. */
  readonly data?: Schema.Json | undefined
}

export interface Stats {
  /** Orphans that wait in this process, or are being deleted by it. */
  readonly backlog: number
  readonly deleted: number
  /** Attempts that have failed or timed out. */
  readonly failures: number
}

/** How a reaper works, alone or in a host. */
export interface Tuning {
  /** Deletes at a time, at most 1024. Default: 8. */
  readonly concurrency?: number | undefined
  /** After this a delete is interrupted, and tried again later. Default: 30 seconds. */
  readonly timeout?: Duration.Input | undefined
  /** Default: 100,000. */
  readonly maxBacklog?: number | undefined
  /** How often it looks for what other processes have left. Default: 5 seconds. */
  readonly sweepInterval?: Duration.Input | undefined
  /** Holds and claims lapse after this unless they are renewed. Default: 15 seconds. */
  readonly holdTimeToLive?: Duration.Input | undefined
}

export interface Options<R> extends Tuning {
  /** It may be repeated, so deleting what is already gone must succeed. */
  readonly delete: (orphan: Orphan) => Effect.Effect<unknown, unknown, R>
  /** In logs and metrics. Default: the namespace, or `"reaper"`. */
  readonly name?: string | undefined
  /** Reapers with the same store and namespace share their work. Required when a `SessionStore` is in context. */
  readonly namespace?: string | undefined
  /** How long the store may take to answer. Default: 3 seconds. */
  readonly storeTimeout?: Duration.Input | undefined
}

const MAX_ID_BYTES = 256

const format = RecordFormat.make(1, Schema.Struct({ data: Schema.optional(Schema.Json) }))

const refuse = (message: string): Effect.Effect<never, StoreError> =>
  Effect.fail(new StoreError({ reason: "limit", message }))

/**
 * Makes a `Reaper` that stops when the scope closes.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { Reaper } from "mcp-sessions"
 *
 * export const program = Effect.gen(function* () {
 *   const reaper = yield* Reaper.make({ delete: ({ id }) => Effect.log(`deleting ${id}`) })
 *   yield* reaper.add({ id: "job-17" })
 *   yield* reaper.drain
 * })
 * ```
 */
export const make = Effect.fnUntraced(function* <R = never>(
  options: Options<R>
): Effect.fn.Return<Reaper, InvalidConfig, R | Scope.Scope> {
  const given = yield* Effect.serviceOption(SessionStore)
  const isSharedStore = Option.isSome(given)
  const fields = { delete: Opt.callback<typeof options.delete>(), name: Opt.optional(Opt.text) }
  const settings = yield* Opt.read("Reaper", { ...fields, ...reaperOptions, ...storeOptions(isSharedStore) }, options)
  const name = settings.name ?? settings.namespace ?? "reaper"
  const space = `v1/reaper/${settings.namespace ?? ""}`
  const store = isSharedStore
    ? boundedStore(given.value, settings.storeTimeout)
    : yield* SessionStore.makeMemory({ capacity: Infinity })
  const { context } = yield* Supervisor.make<R>(name)
  const run = (orphan: Orphan): Effect.Effect<unknown, unknown> =>
    Effect.provideContext(
      Effect.suspend(() => settings.delete(orphan)),
      context
    )
  const reaping = yield* Reaping.make({
    ...settings,
    name,
    store,
    space,
    isSharedStore,
    deletion: ({ id, value }) => Result.map(format.decode(value), (record) => run({ id, ...record }))
  })

  const add = Effect.fnUntraced(function* ({ id, data }: Orphan) {
    if (reaping.isStopped() && !isSharedStore) {
      return yield* new StoreError({ reason: "unavailable", message: `${name}: it has stopped. Make a new one.` })
    }
    if (reaping.isFull()) return yield* refuse(`${name}: ${settings.maxBacklog} orphans are waiting. Raise maxBacklog.`)
    if (typeof id !== "string" || id === "" || Buffer.byteLength(id) > MAX_ID_BYTES) {
      return yield* refuse(`${name}: an id must be a string of 1 to ${MAX_ID_BYTES} bytes.`)
    }
    const json = RecordFormat.toData(data)
    if (json === undefined && data !== undefined) {
      return yield* refuse(`${name}: data must be JSON of at most ${RecordFormat.MAX_DATA_BYTES} bytes.`)
    }
    const value = format.encode({ data: json })
    const version = yield* store.create({ space, id, value, timeToLive: settings.holdTimeToLive })
    if (Option.isSome(version)) reaping.add({ id, value, version: version.value })
  }, Effect.uninterruptible)

  return { add, drain: reaping.drain, stats: Effect.sync(reaping.stats) }
})
