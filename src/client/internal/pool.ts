/** Puts a pool together. */
import { Effect, Latch, Option, Scope, Semaphore } from "effect"
import type { InvalidConfig } from "../../core/Errors.ts"
import { Leases } from "../../core/internal/lease/leases.ts"
import { Places } from "../../core/internal/limits/places.ts"
import { Supervisor } from "../../core/internal/supervisor.ts"
import { Timers } from "../../core/internal/timers.ts"
import { SessionStore } from "../../core/SessionStore.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { Connector } from "../../transport/internal/channel.ts"
import type { SessionPool } from "../SessionPool.ts"
import { Backoff } from "./backoff.ts"
import { Churn } from "./churn.ts"
import { close, closeAll, Purges } from "./closing.ts"
import type { Connection } from "./connection.ts"
import { Credentials } from "./credentials.ts"
import { Permits } from "./gate.ts"
import { principalPrefix } from "./identity.ts"
import { onLost, onRetire } from "./lifecycle.ts"
import { Retention } from "./retention.ts"
import { handle, inner, lease } from "./routes.ts"
import { checkAgainst, readOptions, type Settings } from "./settings.ts"
import type { Pool } from "./shared.ts"
import { Telemetry } from "./telemetry.ts"

const DURABLE_RETAIN = 24 * 60 * 60_000
const MAX_CONCURRENT_ENDINGS = 256

const makeRetention = Effect.fnUntraced(function* (
  { kind, url }: Connector,
  parts: { readonly settings: Settings; readonly supervisor: Supervisor; readonly telemetry: Telemetry }
): Effect.fn.Return<Retention | undefined, InvalidConfig> {
  const given = Option.getOrUndefined(yield* Effect.serviceOption(SessionStore))
  const retain = parts.settings.retain ?? (given?.durable ? DURABLE_RETAIN : 0)
  if (retain === 0 || kind !== "http" || !url || !parts.settings.pooling) return undefined
  return new Retention(given ?? (yield* SessionStore.makeMemory({ capacity: 100_000 })), url, retain, parts)
})

const build = Effect.fnUntraced(function* (
  input: unknown
): Effect.fn.Return<SessionPool.Service, InvalidConfig, Scope.Scope> {
  const options = yield* readOptions(input)
  const supervisor = yield* Supervisor.make("pool")
  const timers = new Timers(supervisor)
  const connector = yield* options.endpoint({ supervisor, timers, maxMessageSize: options.maxMessageSize })
  yield* checkAgainst(options, connector.kind)
  const settings: Settings = {
    ...options,
    name: options.name ?? connector.name,
    capacity: options.capacity ?? (connector.kind === "stdio" ? 32 : 1000)
  }
  const telemetry = new Telemetry(settings.name, supervisor)
  yield* Effect.addFinalizer(() => Effect.sync(() => telemetry.end()))

  const onChange = (): void => {
    const { busy, idle, waiting } = leases.stats
    telemetry.level("busy", busy)
    telemetry.level("idle", idle)
    telemetry.level("waiting", waiting + permits.waiting)
  }
  const leases = yield* Leases.make<string, Connection, SessionError>(
    {
      ...settings,
      onChange,
      onRetire,
      tagsOf: (key) => [
        key.slice(0, key.lastIndexOf("]") + 1),
        principalPrefix(JSON.parse(key.slice(0, key.lastIndexOf("]") + 1))[0])
      ]
    },
    new Places(settings.capacity)
  )
  const permits: Permits = new Permits(settings, timers, () => leases.stats.waiting, onChange)
  const pool: Pool = {
    settings,
    supervisor,
    timers,
    connector,
    leases,
    permits,
    telemetry,
    credentials: new Credentials(settings, connector, supervisor),
    backoff: new Backoff(settings, timers, telemetry),
    churn: new Churn(settings.name, telemetry),
    retention: yield* makeRetention(connector, { settings, supervisor, telemetry }),
    purges: new Purges(),
    live: new Set(),
    endings: Semaphore.makeUnsafe(MAX_CONCURRENT_ENDINGS),
    stopping: Latch.makeUnsafe(),
    era: undefined,
    innerSession: inner,
    onLost
  }
  yield* Effect.addFinalizer(() => Effect.sync(() => timers.end()))
  yield* Effect.addFinalizer(() =>
    Effect.all([leases.shutdown, pool.stopping.open, pool.purges.finished], { concurrency: "unbounded" })
  )

  return {
    session: (identity) => handle(pool, identity),
    lease: (identity) => lease(pool, identity),
    close: (identity) => close(pool, identity, "closed"),
    invalidate: (identity) => close(pool, identity, "invalidated"),
    closeAll: (filter) => closeAll(pool, filter),
    stats: Effect.sync(() => {
      const { waiting, ...sessions } = leases.stats
      return { ...sessions, waiting: waiting + permits.waiting, totals: { ...telemetry.totals } }
    }),
    events: telemetry.events
  }
})

/** Its parts close in order, even where the owner's finalizers run in parallel. */
export const makePool = (options: unknown): Effect.Effect<SessionPool.Service, InvalidConfig, Scope.Scope> =>
  Effect.flatMap(
    Effect.flatMap(Effect.scope, (owner) => Scope.fork(owner, "sequential")),
    (scope) => Scope.provide(build(options), scope)
  )
