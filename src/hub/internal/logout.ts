/** `close` and `closeAll`, across servers. */
import { Effect, Exit, Predicate, Result } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { identityError, readIdentity } from "../../client/internal/auth/identity.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { HubService } from "../HubService.ts"
import { type MergedParts, readMergedIdentity } from "./merged.ts"
import { shutDown, unknownName } from "./refusals.ts"
import { isServer } from "./roster.ts"
import { ServerRouter } from "./routing.ts"
import type { Server } from "./server.ts"
import type { ServerPool } from "./serverPool.ts"

type Closing = Effect.Effect<void, SessionError>

/** Runs all of them to their ends, and then fails as the first that failed. One bad server must not keep others open. */
const allOf = (closings: ReadonlyArray<Closing>): Closing =>
  Effect.flatMap(
    Effect.forEach(closings, Effect.exit, { concurrency: "unbounded" }),
    (exits) => exits.find(Exit.isFailure) ?? Effect.void
  )

export const makeLogout = (parts: MergedParts): Pick<HubService, "close" | "closeAll"> => {
  const { settings, directory, pools, readers } = parts

  const readFilter = (input: unknown): Result.Result<readonly [Identity, string | undefined], SessionError> => {
    if (!Predicate.hasProperty(input, "server"))
      return Result.map(readMergedIdentity(settings.name, input), (identity) => [identity, undefined])
    const { server, ...rest } = input
    if (!Predicate.isString(server))
      return Result.fail(identityError(settings.name, "server must be a name, or left out"))
    return Result.mapBoth(readIdentity(rest, true), {
      onSuccess: ({ identity }) => [identity, server],
      onFailure: (problem) => identityError(settings.name, problem)
    })
  }

  const poolsNamed = (name: string | undefined): ReadonlyArray<ServerPool> =>
    pools.all.filter(({ server }) => name === undefined || server.name === name)

  /** Ends the retries of lists in every pool, and not only those with a session: a pool whose server is down has none. */
  const stopListing = (name: string | undefined, matches: (identity: Identity) => boolean): void =>
    poolsNamed(name).forEach(({ absences }) => absences.forget(matches))

  /** A pool that a reload is draining refuses a logout, since its store is out of reach. Its open sessions are awaited. */
  const closeOn = (pool: ServerPool, closing: Closing, whose?: { readonly principal: Principal }): Closing =>
    pool.during(
      Effect.catchTag(closing, "PoolClosed", (closed) => (pools.isShutdown ? Effect.fail(closed) : pool.drain(whose)))
    )

  /**
   * The pools that are known to have the principal's sessions close at once, whatever the `servers` function does. Then
   * the rest of its roster does, since a store may have sessions of those.
   */
  const onEachPool = (identity: Identity, name: string | undefined, close: (pool: ServerPool) => Closing): Closing => {
    const { principal } = identity
    const router = new ServerRouter(parts, identity)
    const here = poolsNamed(name).filter((pool) => pool.server.owner === "operator" || pool.hasSessionOf(principal))
    const roster: Effect.Effect<ReadonlyArray<Server>, SessionError> = name === undefined
      ? Effect.map(directory.rosterOf(principal), (members) => members.filter(isServer))
      : Effect.map(router.find(router.named(name)), (server) => [server])
    const elsewhere = Effect.flatMap(roster, (servers) =>
      allOf(
        servers
          .filter(({ key }) => !here.some(({ server }) => server.key === key))
          .map((server) => pools.use(server, close))
      )
    )
    return allOf([...here.map((pool) => closeOn(pool, close(pool), { principal })), elsewhere])
  }

  const close: HubService["close"] = Effect.fnUntraced(function* (input) {
    const [identity, name] = yield* Effect.fromResult(readFilter(input))
    const { principal, conversation } = identity
    const isSame = (other: Identity): boolean => other.principal === principal && other.conversation === conversation
    if (name === undefined) readers.end(isSame, { principal })
    stopListing(name, isSame)
    yield* onEachPool(identity, name, (pool) => {
      // Again, since a list may have begun while the roster was read.
      pool.absences.forget(isSame)
      return pool.service.close(identity)
    })
  })

  const closeAll: HubService["closeAll"] = Effect.fnUntraced(function* (input) {
    const [{ principal, ...others }, name] = yield* Effect.fromResult(readFilter(input))
    if (Object.keys(others).length > 0) {
      return yield* identityError(
        settings.name,
        "closeAll takes only a principal and a server; use close for one identity"
      )
    }
    if (name === undefined) readers.end(() => true, principal === undefined ? undefined : { principal })
    stopListing(name, (other) => principal === undefined || other.principal === principal)
    if (principal !== undefined) {
      const closed = onEachPool({ principal }, name, (pool) => pool.dismiss(principal))
      return yield* Effect.ensuring(
        closed,
        Effect.sync(() => name === undefined && directory.forget({ principal }))
      )
    }
    // Stored sessions are out of reach by then, and a logout must not seem to have worked.
    if (pools.isShutdown) return yield* shutDown(settings.name)
    if (name === undefined) directory.forget()
    else if (!directory.mayHave(name)) return yield* unknownName(settings.name, "server", name)
    yield* allOf(poolsNamed(name).map((pool) => closeOn(pool, pool.service.closeAll())))
  })

  return { close, closeAll }
}
