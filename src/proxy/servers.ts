/** The hub through which the command reaches its target, be that one server or many. */

import { Context, Effect, Record, Schedule, type Scope } from "effect"
import { refusedHeaders } from "../client/internal/auth/accounts.ts"
import { Interceptor } from "../client/internal/call/model.ts"
import * as Retry from "../client/Retry.ts"
import type { InvalidConfig } from "../core/Errors.ts"
import type { UrlEntry } from "../hub/Entry.ts"
import type { HubService } from "../hub/HubService.ts"
import { type HubExtensions, makeHub } from "../hub/internal/hub.ts"
import { namesOf } from "../hub/internal/names.ts"
import { shownName } from "../hub/internal/poolSettings.ts"
import type { SessionHub } from "../hub/SessionHub.ts"
import type { HeaderMap } from "../protocol/headers.ts"
import type { SessionError, Unauthorized } from "../transport/Failures.ts"
import { OnStderr } from "../transport/internal/stdio/stdio.ts"
import { ProxiedCall } from "./calls/call.ts"
import { isReportedLoss } from "./calls/continuity.ts"
import type { ServerSettings, Target } from "./settings.ts"

export const DEFAULT_IDLE = 15 * 60_000
const ROOM_WAIT = 30_000
/** A client has limits of its own, so the proxy's only keep a call that never ends from holding a session for good. */
const LONGEST_CALL = 24 * 60 * 60_000
/** Far above the pool's defaults, since in `shared` mode all clients call on one session. */
export const MAX_CALLS = 10_000

/** How many sessions there may be, and how many of them children. */
export const capacityOf = ({ target, maxSessions }: ServerSettings): { sessions: number; children: number } => {
  if (maxSessions !== undefined) return { sessions: maxSessions, children: maxSessions }
  if (target.isMerged) return { sessions: 10_000, children: 64 }
  const sessions = Object.values(target.servers).some((entry) => "command" in entry) ? 32 : 1000
  return { sessions, children: sessions }
}

/** The name in the config of the server that has this pool. */
export const serverOfPool = ({ servers }: Target, pool: string): string | undefined =>
  Object.keys(servers).find((name) => shownName(namesOf(name)) === pool)

/** The operator's header wins over a client's, so that a client's token never replaces the one meant for that server. */
const withoutOwn = (headers: HeaderMap, { headers: own = {} }: UrlEntry): HeaderMap => {
  const names = Object.keys(own).map((name) => name.toLowerCase())
  return Record.filter(headers, (_, name) => !names.includes(name))
}

const callbacksOf = (
  { credentials, target }: ServerSettings,
  forwarded: ReadonlyArray<string>
): SessionHub.Callbacks => {
  // With a client's token passed on, a refusal is that client's to deal with.
  const hasOwnLogin = !forwarded.includes("authorization")
  const headers = ({ entry }: SessionHub.Origin): Effect.Effect<HeaderMap> =>
    Effect.withFiber(({ context }) => {
      if (!("url" in entry)) return Effect.succeed({})
      const call = Context.get(context, Interceptor)
      const ofClient = call instanceof ProxiedCall && forwarded.length > 0 ? withoutOwn(call.headers, entry) : {}
      if (!hasOwnLogin) return Effect.succeed(ofClient)
      return Effect.map(credentials.headers(entry), (own) => ({ ...ofClient, ...own }))
    })
  const onUnauthorized = ({
    entry,
    error
  }: SessionHub.Origin & { readonly error: Unauthorized }): Effect.Effect<HeaderMap, unknown> =>
    "url" in entry ? credentials.renew(entry, refusedHeaders.get(error) ?? {}) : Effect.succeed({})
  // A pool without these callbacks does less for each call.
  const mayUseHttp = target.isMerged || Object.values(target.servers).some((entry) => "url" in entry)
  return mayUseHttp ? { headers, onUnauthorized: hasOwnLogin ? onUnauthorized : undefined } : {}
}

/** Whether a handshake got no answer, from a server that has not exited. */
export const isUnansweredOpen = (error: SessionError): boolean =>
  error._tag === "Unavailable" && error.reason === "open" && !error.exit && error.status === undefined

export const makeServers = (
  settings: ServerSettings & { readonly forwardHeaders?: ReadonlyArray<string> },
  extensions?: Pick<HubExtensions, "onListsChanged" | "isListening">
): Effect.Effect<HubService, InvalidConfig, Scope.Scope> => {
  const { target, rules, idle = DEFAULT_IDLE, evictAfter = 0, timeout, failsFast, forwardHeaders = [] } = settings
  const { sessions, children } = capacityOf(settings)
  const options: SessionHub.Options = {
    ...callbacksOf(settings, forwardHeaders),
    servers: target.servers,
    capacity: sessions,
    maxProcesses: children,
    idleTimeToLive: idle,
    evictAfter,
    // A newcomer must outwait `evictAfter`, or it would give up just before there is room.
    acquireTimeout: evictAfter + ROOM_WAIT,
    requestTimeout: timeout,
    openTimeout: failsFast ? timeout : undefined,
    totalTimeout: Math.max(LONGEST_CALL, timeout ?? 0),
    maxConcurrency: MAX_CALLS,
    maxConcurrencyPerSession: MAX_CALLS,
    // Which clients share a session is decided by their principal alone.
    ignoreHeaders: forwardHeaders,
    retry: Schedule.while(
      Retry.default,
      // A silent child is still being stopped, and a second one would report the port or lock that the first holds.
      ({ input, attempt }) => !isReportedLoss(input) && (!failsFast || (attempt === 1 && !isUnansweredOpen(input)))
    )
  }
  return Effect.contextWith((services: Context.Context<Scope.Scope>) => {
    const log = (server: string, line: string): void =>
      void (line.trim() && Effect.runForkWith(services)(Effect.logInfo(`${server}: ${line}`)))
    const hub = makeHub(options, {
      ...extensions,
      defaultName: "proxy",
      rules: { ...rules, namesAnyServer: target.isMerged }
    })
    return Effect.provideService(hub, OnStderr, log)
  })
}
