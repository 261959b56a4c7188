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

/** How to find a server in a roster. */
export interface Lookup {
  readonly matches: (names: Names) => boolean
  /** For when none matches. */
  readonly orElse: () => Work<Server>
}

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

export class ServerRouter {
  readonly identity: Identity
  private readonly parts: RoutingParts
  private readonly handles = new WeakMap<ServerPool, Calls>()

  constructor(parts: RoutingParts, identity: Identity) {
    this.parts = parts
    this.identity = identity
  }

  find({ matches, orElse }: Lookup): Work<Server> {
    const { directory, pools, settings } = this.parts
    return Effect.suspend(() => {
      if (pools.isShutdown) return Effect.fail(shutDown(settings.name))
      return Effect.flatMap(directory.find(this.identity.principal, matches), (found) =>
        !found ? orElse() : isServer(found) ? Effect.succeed(found) : Effect.fail(leftOut(found.error))
      )
    })
  }

  named(name: string): Lookup {
    const orElse = (): Work<Server> => Effect.fail(unknownName(this.parts.settings.name, "server", name))
    return { matches: (server) => server.name === name, orElse }
  }

  /** The session that it holds keeps its pool in use. */
  lease(name: string): Work<Calls, Scope.Scope> {
    return this.call(this.named(name), undefined, (pool, options) =>
      pool.lease(this.identity, this.refusalOf(pool), options)
    )
  }

  now(): number {
    return this.parts.timers.now()
  }

  callsOf(pool: ServerPool): Calls {
    const calls = this.handles.get(pool) ?? pool.handle(this.identity, this.refusalOf(pool))
    this.handles.set(pool, calls)
    return calls
  }

  /** Runs a call on its server's pool. Its time limit covers finding that too. */
  call<A, R>(lookup: Lookup, options: unknown, work: (pool: ServerPool, options: unknown) => Work<A, R>): Work<A, R> {
    const { directory, pools, timers } = this.parts
    return Effect.suspend(() => {
      const startedAt = timers.now()
      const lookUp = (): Work<A, R> =>
        this.inTime(options, startedAt, (limited, rest) =>
          this.onPool(limited(this.find(lookup)), (pool) => work(pool, rest(pool)))
        )
      // Most calls find a pool that is in use, with no wait. The long way would add a tenth to their cost.
      const known = directory.findNow(this.identity.principal, lookup.matches)
      const pool = known && pools.peek(known)
      return pool && !pool.isUnused ? this.orAgain(pool, work(pool, options), lookUp) : lookUp()
    })
  }

  /**
   * Shares a call's time among its steps. `limited` keeps one that sends no call to the call's `timeout`. `rest` gives
   * the call's options with what is left of that, or else of the pool's `totalTimeout`.
   */
  inTime<A, R>(
    options: unknown,
    startedAt: number,
    steps: (limited: Limited, rest: (pool?: ServerPool) => unknown) => Work<A, R>
  ): Work<A, R> {
    const { timers, settings } = this.parts
    const timeout = timeoutOf(options)
    const late = (): Work<never> => {
      const message = `${settings.name}: the call ran out of time after ${timeout} ms. It was not sent; raise its timeout.`
      return Effect.fail(new Unavailable({ reason: "timeout", message }))
    }
    return Effect.suspend(() => {
      const spent = (): number => Math.floor(timers.now() - startedAt)
      const limited: Limited = (step) =>
        timeout === undefined ? step : Effect.suspend(() => timers.limit(step, timeout - spent(), late))
      return steps(limited, (pool) => {
        const whole = timeout ?? pool?.totalTimeout
        return whole === undefined || spent() === 0 ? options : withTimeout(options, Math.max(whole - spent(), 0))
      })
    })
  }

  /** A stream of one server. It ends if a reload removes or changes that server. */
  stream<A>(
    lookup: Lookup,
    streamOf: (calls: Calls, server: Server) => Stream.Stream<A, SessionError>
  ): Stream.Stream<A, SessionError> {
    return Stream.unwrap(
      this.onPool(this.find(lookup), (pool) => Effect.as(pool.hold, streamOf(this.callsOf(pool), pool.server)))
    )
  }

  private onPool<A, R>(found: Work<Server>, work: (pool: ServerPool) => Work<A, R>): Work<A, R> {
    return Effect.flatMap(found, (server) =>
      this.parts.pools.use(server, (pool) => this.orAgain(pool, work(pool), () => this.onPool(found, work)))
    )
  }

  /** Runs `again` if `work` sent nothing because its server, or its pool, has been replaced meanwhile. */
  private orAgain<A, R>(pool: ServerPool, work: Work<A, R>, again: () => Work<A, R>): Work<A, R> {
    const { pools, settings } = this.parts
    return Effect.catch(work, (error) => {
      const isReplaced = !pools.isShutdown && (this.isWithdrawn(pool) || pools.peek(pool.server) !== pool)
      if (isReplaced && error._tag === "PoolClosed") return again()
      const wasCut = isReplaced && error._tag === "OutcomeUnknown" && error.reason === "closed"
      return Effect.fail(wasCut ? cutByReload(settings.name, pool.server) : error)
    })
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
export const serverCalls = (router: ServerRouter, name: string): Calls => {
  const lookup = router.named(name)
  return {
    run: (operation, options) =>
      router.call(lookup, options, (pool, rest) => router.callsOf(pool).run(operation, rest)),
    notifications: router.stream(lookup, ({ notifications }) => notifications),
    subscribe: (uri) => router.stream(lookup, ({ subscribe }) => subscribe(uri))
  }
}
