/** One server's pool, as a hub holds it. */
import { Effect, Exit, Scope } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { principalPrefix } from "../../client/internal/auth/identity.ts"
import type { ListCache } from "../../client/internal/call/listCache.ts"
import type { Refusal } from "../../client/internal/call/model.ts"
import { type AssembledPool, assemblePool } from "../../client/internal/pool.ts"
import type { Calls } from "../../client/internal/session/methods.ts"
import type { Settings } from "../../client/internal/settings.ts"
import type { PoolEvent } from "../../client/PoolService.ts"
import { type Limits, makeLimits } from "../../core/internal/limits/limits.ts"
import { NestedPlaces } from "../../core/internal/limits/nestedPlaces.ts"
import { Permits } from "../../core/internal/limits/permits.ts"
import { type Placement, Places } from "../../core/internal/limits/places.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { Absences, type AbsencesParts, type WantedList } from "./absences.ts"
import { poolSettingsOf } from "./poolSettings.ts"
import type { Server } from "./server.ts"
import type { HubSettings } from "./settings.ts"
import { type ToolRules, withToolRules } from "./toolRules.ts"

/** For at least this long, a pool that nobody uses keeps its backoff, and tries a server that is absent. */
const MIN_MEMORY = 60_000

export const memoryOf = ({ defaults }: HubSettings): number =>
  Math.max(defaults.idleTimeToLive, defaults.retain ?? 0, MIN_MEMORY)

interface SharedLimits {
  readonly sessions: Places
  readonly children: Placement
  readonly permits: Permits | undefined
}

export const makeSharedLimits = ({ capacity, maxProcesses, perPrincipal }: HubSettings): SharedLimits => {
  const sessions = new Places(capacity, perPrincipal.sessions)
  // The inner places have the principal's limit too. Otherwise one who is at it could wait in all of them.
  const children = new NestedPlaces(new Places(maxProcesses, perPrincipal.sessions, "maxProcesses"), sessions)
  const permits = perPrincipal.concurrency === Infinity ? undefined : new Permits(Infinity, perPrincipal.concurrency)
  return { sessions, children, permits }
}

/** Permits for calls and for opens stay the pool's own, so that a server which hangs takes none of another's. */
const limitsOf = (hub: HubSettings, shared: SharedLimits, server: Server, settings: Settings): Limits => {
  const outer = server.endpoint.transport === "stdio" ? shared.children : shared.sessions
  const perPrincipal = Math.min(settings.perPrincipal.sessions, hub.perPrincipal.sessions)
  const hasOwnBound = settings.capacity < hub.capacity || perPrincipal < hub.perPrincipal.sessions
  const own = (): Places => new Places(settings.capacity, perPrincipal, "its entry's pool.capacity")
  return {
    ...makeLimits(settings),
    places: hasOwnBound ? new NestedPlaces(own(), outer) : outer,
    sharedPermits: shared.permits
  }
}

export interface ServerPoolParts extends Pick<AbsencesParts, "supervisor" | "timers" | "isListening"> {
  readonly settings: HubSettings
  readonly limits: SharedLimits
  readonly lists: ListCache
  readonly rules: ToolRules | undefined
  readonly onEvent: (server: Server, event: PoolEvent) => void
  readonly onBack: (wanted: WantedList) => void
}

export class ServerPool {
  readonly server: Server
  readonly absences: Absences
  readonly service: AssembledPool["service"]
  readonly totalTimeout: number
  private readonly withRules: (calls: Calls) => Calls
  private readonly pool: AssembledPool
  private readonly scope: Scope.Closeable
  private readonly onChange: () => void
  private users = 0

  private constructor(parts: ServerPoolParts, server: Server, built: Built) {
    const { pool, settings } = built
    this.server = server
    const { settings: hub, rules } = parts
    this.withRules = (calls) => {
      const own = withToolRules(hub.name, server, calls)
      return rules ? withToolRules(hub.name, { ...server, ...rules }, own) : own
    }
    this.totalTimeout = settings.totalTimeout
    this.pool = pool
    this.service = pool.service
    this.scope = built.scope
    this.onChange = built.onChange
    this.absences = new Absences({
      ...parts,
      poolName: settings.name,
      persistence: memoryOf(parts.settings),
      health: () => pool.health.current,
      hasSession: (identity) => this.hasOpenSession(identity)
    })
  }

  /** `onChange` is called whenever `isUnused` may have changed. */
  static make(parts: ServerPoolParts, server: Server, onChange: () => void): Effect.Effect<ServerPool> {
    return Effect.gen(function* () {
      const { settings: hub, lists } = parts
      const settings = yield* poolSettingsOf(hub, server)
      const scope = Scope.makeUnsafe()
      const pool = yield* assemblePool(settings, limitsOf(hub, parts.limits, server, settings), {
        label: server.owner === "user" ? `${hub.poolPrefix}(users)` : settings.name,
        lists,
        onEvent: (event) => parts.onEvent(server, event),
        onChange
      }).pipe(Scope.provide(scope), Effect.orDie)
      return new ServerPool(parts, server, { pool, settings, scope, onChange })
    })
  }

  /** It has no session, and nothing runs in `during`. */
  get isUnused(): boolean {
    return this.users === 0 && !this.pool.map.has()
  }

  /** Counts as a use of the pool until the scope closes. */
  get hold(): Effect.Effect<unknown, never, Scope.Scope> {
    return Effect.acquireRelease(this.enter, this.leave)
  }

  /** Counts as a use of the pool while `effect` runs. */
  during<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.acquireUseRelease(this.enter, () => effect, this.leave)
  }

  handle(identity: Identity, refusal?: Refusal): Calls {
    return this.withRules(this.pool.handle(identity, refusal))
  }

  lease(identity: Identity, refusal: Refusal, options: unknown): Effect.Effect<Calls, SessionError, Scope.Scope> {
    return Effect.map(this.pool.lease(identity, refusal, options), this.withRules)
  }

  /** Opening and closing sessions count. */
  hasSessionOf(principal: Principal): boolean {
    return this.pool.map.has({ tag: principalPrefix(principal) })
  }

  hasOpenSession({ principal, conversation }: Identity): boolean {
    return this.pool.map
      .find({ tag: principalPrefix(principal) })
      .some((open) => !open.closeReason && open.backgroundContext.caller.identity.conversation === conversation)
  }

  /** Ends one principal's sessions. Unlike `closeAll`, with no principal it ends only the anonymous ones. */
  dismiss(principal: Principal): Effect.Effect<void, SessionError> {
    return Effect.suspend(() => {
      this.absences.forget((identity) => identity.principal === principal)
      if (principal !== undefined) return this.service.closeAll({ principal })
      return this.drain({ principal })
    })
  }

  /** Closes the sessions that are open here, and leaves the store alone. Without a `whose`, everybody's. */
  drain(whose?: { readonly principal: Principal }): Effect.Effect<void> {
    return Effect.suspend(() => this.pool.map.close("closed", whose && { tag: principalPrefix(whose.principal) }))
  }

  readonly shutdown: Effect.Effect<void> = Effect.suspend(() => {
    this.absences.forget(() => true)
    return Scope.close(this.scope, Exit.void)
  })

  private readonly enter = Effect.sync(() => this.count(1))
  private readonly leave = (): Effect.Effect<void> => Effect.sync(() => this.count(-1))

  private count(change: number): void {
    this.users += change
    this.onChange()
  }
}

interface Built {
  readonly pool: AssembledPool
  readonly settings: Settings
  readonly scope: Scope.Closeable
  readonly onChange: () => void
}
