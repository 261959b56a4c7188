/** Who has which servers: the operator's roster, and each user's own for as long as it is trusted. */
import { Cause, Deferred, Effect, Exit } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Timers } from "../../core/internal/timers.ts"
import type { Warn } from "../../core/internal/warnings.ts"
import { HookError, type SessionError } from "../../transport/Failures.ts"
import type { Names } from "./names.ts"
import { shutDown } from "./refusals.ts"
import { isServer, joinRosters, makeReadUserRoster, type Refused, type Roster } from "./roster.ts"
import type { Server } from "./server.ts"
import { type Entries, entriesField, type HubSettings, isEntries } from "./settings.ts"

/** For how many principals the answer of the `servers` function is kept, unless `capacity` is more. */
const MIN_REMEMBERED = 10_000

interface User {
  /** The latest roster to have been read. */
  roster: Roster | undefined
  /** By the monotonic clock. `-Infinity` once it must be asked for again. */
  trustedUntil: number
  /** The latest reading to have begun, while it runs. An earlier one that still runs is ignored. */
  reading: Deferred.Deferred<Roster, SessionError> | undefined
}

interface DirectoryParts {
  readonly settings: HubSettings
  readonly supervisor: Supervisor
  readonly timers: Timers
  readonly warn: Warn
  /** A user's roster has been read. `before` is absent if none was remembered. */
  readonly onRead: (principal: Principal, before: Roster | undefined, after: Roster) => void
}

export class Directory {
  operator: ReadonlyArray<Server> = []
  private readonly parts: DirectoryParts
  private readonly readUserRoster: ReturnType<typeof makeReadUserRoster>
  /** In the order in which their latest reading began. */
  private readonly users = new Map<Principal, User>()

  constructor(parts: DirectoryParts) {
    this.parts = parts
    this.readUserRoster = makeReadUserRoster(parts.settings, parts.warn)
  }

  /** All of the principal's servers, the operator's first. */
  rosterOf(principal: Principal): Effect.Effect<Roster, SessionError> {
    return Effect.map(this.ownRoster(principal), (own) => joinRosters(this.operator, own))
  }

  /** The first that matches. For one of the operator's, the `servers` function is not asked. */
  find(
    principal: Principal,
    matches: (names: Names) => boolean
  ): Effect.Effect<Server | Refused | undefined, SessionError> {
    const shared = this.operator.find(matches)
    if (shared) return Effect.succeed(shared)
    return Effect.map(this.ownRoster(principal), (own) => joinRosters(this.operator, own.filter(matches)).find(matches))
  }

  /** Whether a reload has changed or removed the server, since it was found for this principal. */
  isWithdrawn(principal: Principal, { owner, key }: Server): boolean {
    const roster = owner === "operator" ? this.operator : this.users.get(principal)?.roster
    // An answer of the `servers` function may only have been forgotten.
    if (!roster) return !this.parts.settings.askServers
    return !roster.some((member) => isServer(member) && member.key === key)
  }

  /** Whether anybody may have a server of this name. With a `servers` function, nobody can tell. */
  mayHave(name: string): boolean {
    const rosters = [this.operator, ...[...this.users.values()].map(({ roster }) => roster ?? [])]
    return (
      this.parts.settings.askServers !== undefined ||
      rosters.some((roster) => roster.some((member) => member.name === name))
    )
  }

  remembers(principal: Principal): boolean {
    return this.users.get(principal)?.roster !== undefined
  }

  /** `find`, if it needs no wait and gives a server. */
  findNow(principal: Principal, matches: (names: Names) => boolean): Server | undefined {
    const shared = this.operator.find(matches)
    if (shared) return shared
    const own = this.trustedRoster(principal)?.find(matches)
    const [joined] =
      own && this.operator.length > 0 ? joinRosters(this.operator, [own]).slice(this.operator.length) : [own]
    return joined && isServer(joined) ? joined : undefined
  }

  /** Takes these entries as the principal's own, or without any, asks the `servers` function again. */
  reload(principal: Principal, entries: Entries | undefined): Effect.Effect<Roster, SessionError> {
    return Effect.suspend(() => {
      if (entries || this.parts.settings.askServers) this.startReading(principal, entries)
      return this.ownRoster(principal)
    })
  }

  /** Stops trusting every answer of the `servers` function. Gives whose they were, and what. */
  distrustAll(): ReadonlyArray<readonly [Principal, Roster]> {
    if (!this.parts.settings.askServers) return []
    return [...this.users].map(([principal, user]) => {
      user.trustedUntil = -Infinity
      user.reading = undefined
      return [principal, user.roster ?? []]
    })
  }

  /** At logout: drops an answer of the `servers` function, with the credentials in it. Without a `whose`, all of them. */
  forget(whose?: { readonly principal: Principal }): void {
    if (!this.parts.settings.askServers) return
    if (whose) this.users.delete(whose.principal)
    else this.users.clear()
  }

  private trustedRoster(principal: Principal): Roster | undefined {
    const known = this.users.get(principal)
    return known && !known.reading && this.parts.timers.now() < known.trustedUntil ? known.roster : undefined
  }

  private ownRoster(principal: Principal): Effect.Effect<Roster, SessionError> {
    return Effect.suspend(() => {
      const trusted = this.trustedRoster(principal)
      if (trusted) return Effect.succeed(trusted)
      const known = this.users.get(principal)
      // With no function to ask, a reload that failed leaves the roster as it was.
      if (!known?.reading && !this.parts.settings.askServers) return Effect.succeed(known?.roster ?? [])
      return Deferred.await(known?.reading ?? this.startReading(principal, undefined))
    })
  }

  /** It runs in a fiber of its own, since callers share it and any of them may leave. */
  private startReading(principal: Principal, given: Entries | undefined): Deferred.Deferred<Roster, SessionError> {
    const { settings, supervisor, timers, onRead } = this.parts
    const reading = Deferred.makeUnsafe<Roster, SessionError>()
    const user: User = this.users.get(principal) ?? { roster: undefined, trustedUntil: -Infinity, reading }
    Object.assign(user, { trustedUntil: -Infinity, reading })
    const trustedUntil = settings.askServers ? timers.now() + settings.defaults.idleTimeToLive : Infinity
    this.remember(principal, user)
    const finish = (exit: Exit.Exit<Roster, SessionError>): Effect.Effect<unknown> => {
      // If the user has been dropped from `users` meanwhile, its own `reading` still tells whether a later one began.
      const latest = this.users.get(principal) ?? user
      // A reload has come meanwhile, and these entries may be those that it replaced.
      if (latest.reading !== reading) return Deferred.complete(reading, this.ownRoster(principal))
      user.reading = undefined
      if (Exit.isSuccess(exit)) {
        const before = user.roster
        Object.assign(user, { roster: exit.value, trustedUntil })
        if (!settings.askServers && exit.value.length === 0) this.users.delete(principal)
        onRead(principal, before, exit.value)
      }
      return Deferred.done(reading, exit)
    }
    const { requestTimeout } = settings.defaults
    const read = Effect.flatMap(given ? Effect.succeed(given) : this.ask(principal), (entries) =>
      this.readUserRoster(entries, principal)
    )
    const late = (): Effect.Effect<never, SessionError> => Effect.fail(this.failure(`took over ${requestTimeout} ms`))
    supervisor
      .fork(
        "servers",
        Effect.flatMap(Effect.exit(Effect.timeoutOrElse(read, { duration: requestTimeout, orElse: late })), finish)
      )
      .addObserver(() => Deferred.doneUnsafe(reading, Effect.fail(shutDown(settings.name))))
    return reading
  }

  private remember(principal: Principal, user: User): void {
    const { askServers, capacity } = this.parts.settings
    this.users.delete(principal)
    this.users.set(principal, user)
    // Without a function to ask again, entries that were dropped would be lost.
    if (askServers && this.users.size > Math.max(capacity, MIN_REMEMBERED))
      this.users.delete(this.users.keys().next().value)
  }

  private ask(principal: Principal): Effect.Effect<Entries, HookError> {
    return Effect.scoped(runCallback(() => this.parts.settings.askServers?.({ principal }))).pipe(
      Effect.catchCause((cause) => Effect.fail(this.failure("failed; see this error's cause", Cause.squash(cause)))),
      Effect.filterOrFail(isEntries, () => this.failure(`must give ${entriesField.expected}`))
    )
  }

  /** Of the reasons that programs match on, `onOpen` is the nearest. */
  private failure(problem: string, cause?: unknown): HookError {
    const message = `${this.parts.settings.name}: servers ${problem}. The call did not run.`
    return new HookError({ reason: "onOpen", message, cause })
  }
}
