import { Context, type Duration, Effect, Scope } from "effect"
import type { InvalidConfig, PoolClosed, PoolExhausted } from "./Errors.ts"
import { Leases, type Open } from "./internal/lease/leases.ts"
import { Places } from "./internal/limits/places.ts"
import * as Opt from "./internal/options.ts"
import { Supervisor } from "./internal/supervisor.ts"

/**
 * A keyed cache of shared, scoped resources, with a capacity and a time to live.
 *
 * 1. One open runs per key. A failed open is not remembered, and an interrupted waiter disturbs no other.
 * 2. At most `capacity` resources exist, opening and closing ones included. When it is full, the least recently used
 *    idle one is closed; if all are busy, callers wait in order.
 * 3. An idle resource closes after its time to live. A borrowed one is not closed under its user.
 * 4. Invalidation names a generation, so a late failure cannot retire the replacement.
 * 5. Opens, closes and timers run in the map's own fibers, and keep nothing of the caller.
 * 6. Every resource is closed exactly once. Shutdown drains for `drainTimeout`, then closes the rest concurrently.
 */
export interface LeaseMap<K, A, E = never> {
  /** Borrows the key's resource until the scope closes. */
  readonly get: (key: K) => Effect.Effect<Lease<A>, E | PoolExhausted | PoolClosed, Scope.Scope>
  /** Borrows the key's resource while `run` runs. */
  readonly use: <B, E2, R>(
    key: K,
    run: (lease: Lease<A>) => Effect.Effect<B, E2, R>
  ) => Effect.Effect<B, E | E2 | PoolExhausted | PoolClosed, R>
  /** Retires that generation if it is still current. Its borrowers keep it; the next one gets a fresh resource. */
  readonly invalidate: (key: K, generation: number) => Effect.Effect<void>
  /** Drains the key's resource for up to `drainTimeout`, closes it, and waits for that. */
  readonly close: (key: K) => Effect.Effect<void>
  readonly stats: Effect.Effect<Stats>
}

export interface Lease<A> {
  readonly value: A
  readonly generation: number
}

export interface Stats {
  /** `busy` plus `idle`. */
  readonly open: number
  readonly busy: number
  readonly idle: number
  /** Callers that wait for room or for an open. */
  readonly waiting: number
}

export interface Options<K, A, E, R> {
  /** Opens a resource. Its scope closes when the resource does. Keys are compared with `Equal`. */
  readonly open: (input: { readonly key: K; readonly generation: number }) => Effect.Effect<A, E, R>
  /** In errors and logs. Default: `"LeaseMap"`. */
  readonly name?: string | undefined
  /** Default: 1000. */
  readonly capacity?: number | undefined
  /** How long a caller waits for room. Default: 30 seconds. */
  readonly acquireTimeout?: Duration.Input | undefined
  /** How many callers may wait. Default: 100,000. */
  readonly maxWaiters?: number | undefined
  /** Default: 15 minutes. */
  readonly idleTimeToLive?: Duration.Input | undefined
  /** A resource is retired at between 90% and 100% of this age. Default: none. */
  readonly maxLifetime?: Duration.Input | undefined
  /** How long `close` and shutdown wait for borrowers. Default: 5 seconds. */
  readonly drainTimeout?: Duration.Input | undefined
}

/**
 * Makes a `LeaseMap` that shuts down when the scope closes.
 *
 * ```ts
 * import { Effect } from "effect"
 * import { LeaseMap } from "mcp-sessions"
 *
 * export const program = Effect.gen(function* () {
 *   const carts = yield* LeaseMap.make({ capacity: 100, open: (_: { key: string }) => Effect.succeed(new Set()) })
 *   yield* carts.use("alice", ({ value: cart }) => Effect.sync(() => cart.add("tea")))
 * })
 * ```
 */
export const make = Effect.fnUntraced(function* <K, A, E, R>(
  options: Options<K, A, E, R>
): Effect.fn.Return<LeaseMap<K, A, E>, InvalidConfig, R | Scope.Scope> {
  const fields = { open: Opt.callback<typeof options.open>(), name: Opt.withDefault(Opt.text, "LeaseMap") }
  const settings = yield* Opt.read("LeaseMap", { ...fields, ...Leases.options }, options)
  const { context } = yield* Supervisor.make<R>(settings.name)
  const leases = yield* Leases.make<K, A, E>({ ...settings, tagsOf: (key) => [key] }, new Places(settings.capacity))
  const open: Open<K, A, E> = ({ key, generation }) =>
    Effect.flatMap(Effect.scope, (scope) =>
      Effect.setContext(settings.open({ key, generation }), Context.add(context, Scope.Scope, scope))
    )
  return {
    get: (key) => Effect.map(leases.get(key, open), ({ value, generation: { generation } }) => ({ value, generation })),
    use: (key, run) => leases.use(key, open, (value, { generation }) => run({ value, generation })),
    invalidate: (key, generation) => Effect.sync(() => leases.invalidate(key, generation, "invalidated")),
    close: (key) => Effect.suspend(() => leases.close("closed", { tag: key })),
    stats: Effect.sync(() => leases.stats)
  }
})
