/** Takes one identity's calls to a server of its roster. */
import { Effect, Option, Predicate, type Scope, Stream } from "effect"
import type { Identity } from "../../client/Identity.ts"
import type { Refusal } from "../../client/internal/call/model.ts"
import type { Calls } from "../../client/internal/session/methods.ts"
import * as Opt from "../../core/internal/options.ts"
import type { Timers } from "../../core/internal/timers.ts"
import { type SessionError, Unavailable } from "../../transport/Failures.ts"
import type { Directory } from "./directory.ts"
import type { Names } from "./names.ts"
import type { Pools } from "./pools.ts"
import { cutByReload, leftOut, shutDown, unknownName, withdrawn } from "./refusals.ts"
import { isServer } from "./roster.ts"
import type { Server } from "./server.ts"
import type { ServerPool } from "./serverPool.ts"
import type { HubSettings } from "./settings.ts"

export interface RoutingParts {
  readonly settings: HubSettings
  readonly timers: Timers
  readonly directory: Directory
  readonly pools: Pools
}

export type Found = Effect.Effect<Server, SessionError>

type Work<A, R = never> = Effect.Effect<A, SessionError, R>

type Limited = <A>(step: Work<A>) => Work<A>

/** A call's own `timeout`. One that is not valid is left for the pool to refuse. */
export const timeoutOf = (options: unknown): number | undefined =>
  Predicate.isObject(options) && options.timeout !== undefined
    ? Option.getOrUndefined(Opt.millis.read(options.timeout))
    : undefined

/** Options that are not valid stay as they are, for the pool to refuse. */
const withTimeout = (options: unknown, timeout: number): unknown => {
  const given = options ?? {}
  const isValid = Predicate.isObject(given) && (given.timeout === undefined || timeoutOf(given) !== undefined)
  return isValid ? { ...given, timeout } : options
}

export class Router {
  readonly identity: Identity
  private readonly parts: RoutingParts
  private readonly handles = new WeakMap<ServerPool, Calls>()

  constructor(parts: RoutingParts, identity: Identity) {
    this.parts = parts
    this.identity = identity
  }

  /** The server that matches. `orElse` is for when none does. */
  find(matches: (names: Names) => boolean, orElse: () => Found): Found {
    const { directory, pools, settings } = this.parts
    return Effect.suspend(() => {
      if (pools.isShutdown) return Effect.fail(shutDown(settings.name))
      return Effect.flatMap(directory.find(this.identity.principal, matches), (found) =>
        !found ? orElse() : isServer(found) ? Effect.succeed(found) : Effect.fail(leftOut(found.error))
      )
    })
  }

  named(name: string): Found {
    const unknown = (): Found => Effect.fail(unknownName(this.parts.settings.name, "server", name))
    return this.find((server) => server.name === name, unknown)
  }

  /** The session that it holds keeps its pool in use. */
  lease(name: string): Work<Calls, Scope.Scope> {
    return this.call(this.named(name), undefined, (pool, options) =>
      pool.lease(this.identity, this.refusalOf(pool), options)
    )
  }

  callsOf(pool: ServerPool): Calls {
    const calls = this.handles.get(pool) ?? pool.handle(this.identity, this.refusalOf(pool))
    this.handles.set(pool, calls)
    return calls
  }

  /** Runs `work` on the pool of the server that is `found`. If a reload closed that before it sent anything, on the new one. */
  onPool<A, R>(
    found: Found,
    work: (pool: ServerPool) => Effect.Effect<A, SessionError, R>
  ): Effect.Effect<A, SessionError, R> {
    const { pools, settings } = this.parts
    const afterFailure = (pool: ServerPool, error: SessionError): Work<A, R> => {
      if (pools.isShutdown) return Effect.fail(error)
      const isReplaced = (): boolean => this.isWithdrawn(pool) || pools.peek(pool.server) !== pool
      if (error._tag === "PoolClosed" && isReplaced()) return this.onPool(found, work)
      const wasCut = error._tag === "OutcomeUnknown" && error.reason === "closed" && isReplaced()
      return Effect.fail(wasCut ? cutByReload(settings.name, pool.server) : error)
    }
    return Effect.flatMap(found, (server) =>
      pools.use(server, (pool) => Effect.catch(work(pool), (error) => afterFailure(pool, error)))
    )
  }

  /** `onPool` for a call, whose time limit covers finding its server too. */
  call<A, R>(found: Found, options: unknown, work: (pool: ServerPool, options: unknown) => Work<A, R>): Work<A, R> {
    return this.inTime(options, (limited, rest) => this.onPool(limited(found), (pool) => work(pool, rest(pool))))
  }

  /**
   * Shares a call's time among its steps. `limited` keeps one that sends no call to the call's `timeout`. `rest` gives
   * the call's options with what is left of that, or else of the pool's `totalTimeout`.
   */
  inTime<A, R>(
    options: unknown,
    steps: (limited: Limited, rest: (pool?: ServerPool) => unknown) => Work<A, R>
  ): Work<A, R> {
    const { timers, settings } = this.parts
    const timeout = timeoutOf(options)
    const late = (): Work<never> => {
      const message = `${settings.name}: the call ran out of time after ${timeout} ms. It was not sent; raise its timeout.`
      return Effect.fail(new Unavailable({ reason: "timeout", message }))
    }
    return Effect.suspend(() => {
      const startedAt = timers.now()
      const spent = (): number => Math.floor(timers.now() - startedAt)
      const limited: Limited = (step) =>
        timeout === undefined ? step : Effect.suspend(() => timers.limit(step, timeout - spent(), late))
      return steps(limited, (pool) => {
        const whole = timeout ?? pool?.totalTimeout
        return whole === undefined || spent() === 0 ? options : withTimeout(options, Math.max(whole - spent(), 0))
      })
    })
  }

  /** A stream of the server that is `found`. It ends if a reload removes or changes that server. */
  stream<A>(
    found: Found,
    streamOf: (calls: Calls, server: Server) => Stream.Stream<A, SessionError>
  ): Stream.Stream<A, SessionError> {
    return Stream.unwrap(this.onPool(found, (pool) => Effect.as(pool.hold, streamOf(this.callsOf(pool), pool.server))))
  }

  /** Other users may share the pool, so a reload cannot stop this identity's calls by shutting it down. */
  private refusalOf(pool: ServerPool): Refusal {
    return () => (this.isWithdrawn(pool) ? withdrawn(this.parts.settings.name, pool.server) : undefined)
  }

  private isWithdrawn({ server }: ServerPool): boolean {
    return this.parts.directory.isWithdrawn(this.identity.principal, server)
  }
}

/** One server with its own names, looked up for each call so that it follows reloads. */
export const serverCalls = (router: Router, name: string): Calls => {
  const found = router.named(name)
  return {
    run: (operation, options) => router.call(found, options, (pool, rest) => router.callsOf(pool).run(operation, rest)),
    notifications: router.stream(found, ({ notifications }) => notifications),
    subscribe: (uri) => router.stream(found, ({ subscribe }) => subscribe(uri))
  }
}
