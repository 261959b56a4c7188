/** `reload`, and what follows whenever a roster has changed. */
import { Effect, Predicate, Result } from "effect"
import { readIdentity } from "../../client/internal/auth/identity.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import * as Opt from "../../core/internal/options.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { HubService } from "../HubService.ts"
import type { Directory } from "./directory.ts"
import type { Pools } from "./pools.ts"
import type { Readers } from "./readers.ts"
import { shutDown } from "./refusals.ts"
import { isServer, type Roster, readOperatorRoster } from "./roster.ts"
import type { Server } from "./server.ts"
import { type Entries, entriesField, type HubSettings, SUBJECT } from "./settings.ts"

const ASKS_AT_A_TIME = 16

interface ReloadParts {
  readonly settings: HubSettings
  readonly supervisor: Supervisor
  readonly pools: Pools
  readonly readers: Readers
}

const keysOf = (roster: Roster): ReadonlyArray<string> => roster.filter(isServer).map(({ key }) => key)

const isSame = (a: Roster, b: Roster): boolean => keysOf(a).join(" ") === keysOf(b).join(" ")

/** Drains the principal's sessions on those of the servers that its roster no longer has. Others may share their pools. */
const drainOthers = ({ supervisor, pools }: ReloadParts, principal: Principal, servers: Roster, kept: Roster): void => {
  const keys = new Set(keysOf(kept))
  for (const server of servers.filter(isServer)) {
    if (!keys.has(server.key))
      supervisor.fork("drain", Effect.ignore(pools.use(server, (pool) => pool.dismiss(principal))))
  }
}

export const onUserRoster = (
  parts: ReloadParts,
  principal: Principal,
  before: Roster | undefined,
  after: Roster
): void => {
  if (!before || isSame(before, after)) return
  drainOthers(parts, principal, before, after)
  parts.readers.onRosterChange({ principal })
}

export const setOperatorEntries = Effect.fnUntraced(function* (
  { pools, readers, settings }: ReloadParts,
  directory: Directory,
  entries: Entries
) {
  const servers = yield* readOperatorRoster(entries)
  if (pools.isShutdown) return yield* shutDown(settings.name)
  const before = directory.operator
  directory.operator = servers
  pools.keep(servers)
  if (!isSame(before, servers)) readers.onRosterChange()
})

const fields = {
  principal: Opt.optional(
    Opt.field<string>("a principal", (principal) => Result.isSuccess(readIdentity({ principal }, false)))
  ),
  servers: Opt.optional(entriesField)
}

export const makeReload = (parts: ReloadParts, directory: Directory): HubService["reload"] => {
  const { pools, readers, settings } = parts

  const reloadOne = Effect.fnUntraced(function* (principal: string, entries: Entries | undefined) {
    const wasRemembered = directory.remembers(principal)
    const roster = yield* directory.reload(principal, entries)
    if (wasRemembered) return
    // With no earlier roster to compare with, only the pools can tell what the principal had.
    const used = pools.all.filter((pool) => pool.server.owner === "user" && pool.hasSessionOf(principal))
    drainOthers(
      parts,
      principal,
      used.map(({ server }): Server => server),
      roster
    )
    readers.onRosterChange({ principal })
  })

  /** Only those who would notice are asked for now, and the others at their next call. */
  const reloadAll = Effect.gen(function* () {
    const isActive = ([principal, roster]: readonly [Principal, Roster]): boolean =>
      readers.hasPrincipal(principal) || roster.filter(isServer).some((own) => pools.peek(own)?.hasSessionOf(principal))
    const asked = yield* Effect.forEach(
      directory.distrustAll().filter(isActive),
      ([principal]) => Effect.result(directory.rosterOf(principal)),
      { concurrency: ASKS_AT_A_TIME }
    )
    yield* Effect.fromResult(Result.all(asked))
  })

  return Effect.fnUntraced(function* (input) {
    const { principal, servers } = yield* Opt.read(`${SUBJECT}.reload`, fields, input)
    // A user whose id went missing must not have their entries taken for the operator's.
    if (principal === undefined && Predicate.hasProperty(input, "principal")) {
      return yield* Opt.invalid(`${SUBJECT}.reload`, "principal", "a principal, or left out")
    }
    if (pools.isShutdown) return yield* shutDown(settings.name)
    if (principal !== undefined) return yield* reloadOne(principal, servers)
    yield* servers ? setOperatorEntries(parts, directory, servers) : reloadAll
  })
}
