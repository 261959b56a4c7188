/** Puts a hub together. Start reading the hub here, and go on in `merged.ts`. */

import type { Tool } from "@modelcontextprotocol/client"
import { Context, Effect, Result, type Scope } from "effect"
import type { Identity } from "../../client/Identity.ts"
import { identityError, readIdentity } from "../../client/internal/auth/identity.ts"
import { ListCache } from "../../client/internal/call/listCache.ts"
import { LIST_TOOLS } from "../../client/internal/call/model.ts"
import { Workflows } from "../../client/internal/call/tally.ts"
import { type Calls, failingCalls, makeSession } from "../../client/internal/session/methods.ts"
import type { PoolEvent } from "../../client/PoolService.ts"
import type { Session } from "../../client/Session.ts"
import type { InvalidConfig } from "../../core/Errors.ts"
import { makeEventFeed } from "../../core/internal/eventFeed.ts"
import { inOrderedScope } from "../../core/internal/orderedScope.ts"
import { Supervisor } from "../../core/internal/supervisor.ts"
import { Timers } from "../../core/internal/timers.ts"
import { makeWarn } from "../../core/internal/warnings.ts"
import { CHANGING_LISTS } from "../../protocol/listChanges.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { HubEvent, HubService } from "../HubService.ts"
import { Directory } from "./directory.ts"
import { makeLogout } from "./logout.ts"
import { mergedCalls, readMergedIdentity } from "./merged.ts"
import { mergeList } from "./mergedLists.ts"
import { Pools } from "./pools.ts"
import { Readers } from "./readers.ts"
import { makeReload, onUserRoster, setOperatorEntries } from "./reload.ts"
import { makeReports } from "./reports.ts"
import { ServerRouter, serverCalls } from "./routing.ts"
import type { Server } from "./server.ts"
import { makeSharedLimits } from "./serverPool.ts"
import { readHubSettings } from "./settings.ts"
import type { ToolRules } from "./toolRules.ts"

/** What the command needs of a hub, beyond its options. */
export interface HubExtensions {
  /** Begins the hub's own messages. Unlike the option `name`, it is not put before each server's name. */
  readonly defaultName?: string | undefined
  /** They hold for every server, on top of those of its entry. */
  readonly rules?: ToolRules | undefined
  /** A server that was missing from the identity's merged lists is back. */
  readonly onListsChanged?: ((identity: Identity, lists: ReadonlyArray<string>) => void) | undefined
  /** Whether the identity waits for that news, so that a missing server is tried for as long. */
  readonly isListening?: ((identity: Identity) => boolean) | undefined
}

export const makeHub = Effect.fnUntraced(
  function* (
    options: unknown,
    { defaultName = "hub", rules, onListsChanged, isListening }: HubExtensions = {}
  ): Effect.fn.Return<HubService, InvalidConfig, Scope.Scope> {
    const settings = yield* readHubSettings(options, defaultName)
    const { name } = settings
    const supervisor = yield* Supervisor.make(name)
    const timers = new Timers(supervisor)
    const warn = makeWarn(supervisor)
    const feed = yield* makeEventFeed<HubEvent>()
    const totals = { opened: 0, resumed: 0, lost: 0, closed: 0 }
    const readers = new Readers()

    const onEvent = (server: Server, event: PoolEvent): void => {
      const identity = event as Identity
      totals[event.type]++
      feed.publish({ ...event, server: server.name })
      if (event.type === "opened" || event.type === "resumed") readers.onOpened(identity, server)
      // A server that has restarted may have other lists, and cannot say so.
      if (event.type === "lost") readers.announce(identity, CHANGING_LISTS)
    }

    const pools = new Pools({
      settings,
      supervisor,
      timers,
      limits: makeSharedLimits(settings),
      lists: new ListCache(settings.listTimeout),
      rules,
      onEvent,
      isListening: (identity) => readers.has(identity) || isListening?.(identity) === true,
      onBack: ({ identity, operation }) => {
        const lists = [operation.capability ?? "resources"]
        readers.announce(identity, lists)
        onListsChanged?.(identity, lists)
      }
    })
    const basics = { settings, supervisor, timers, warn, pools, readers }
    const directory = new Directory({ ...basics, onRead: (...change) => onUserRoster(basics, ...change) })
    const parts = { ...basics, directory }

    yield* Effect.addFinalizer(() => Effect.sync(() => timers.end()))
    yield* Effect.addFinalizer(() =>
      Effect.andThen(
        Effect.sync(() => readers.end(() => true)),
        pools.shutdown
      )
    )
    yield* Effect.catchTag(setOperatorEntries(parts, directory, settings.operatorEntries), "PoolClosed", Effect.die)

    const sessionOf = <A>(read: Result.Result<A, SessionError>, callsOf: (read: A) => Calls): Session =>
      makeSession(name, Result.match(read, { onFailure: failingCalls, onSuccess: callsOf }))

    const routerOf = (given: unknown): Result.Result<ServerRouter, SessionError> =>
      Result.mapBoth(readIdentity(given, true), {
        onSuccess: ({ identity }) => new ServerRouter(parts, identity),
        onFailure: (problem) => identityError(name, problem)
      })

    return {
      session: (given) => sessionOf(readMergedIdentity(name, given), (identity) => mergedCalls(parts, identity)),
      server: (server, given) => sessionOf(routerOf(given), (router) => serverCalls(router, server)),
      lease: Effect.fnUntraced(function* (server, given) {
        const router = yield* Effect.fromResult(routerOf(given))
        return makeSession(name, yield* router.lease(server))
      }),
      tools: Effect.fnUntraced(function* (given) {
        const router = new ServerRouter(parts, yield* Effect.fromResult(readMergedIdentity(name, given)))
        const { items, unavailable } = yield* mergeList(parts, router, LIST_TOOLS, undefined)
        return { tools: items as Array<Tool>, unavailable }
      }),
      reload: makeReload(parts, directory),
      ...makeLogout(parts),
      ...makeReports(directory, pools, totals),
      events: feed.stream
    }
  },
  inOrderedScope,
  // A hub may be made inside a workflow, but what its `servers` function calls belongs to none.
  Effect.updateContext((services: Context.Context<Scope.Scope>) => Context.omit(Workflows)(services))
)
