/** What the backends of both eras share: the way from a client's request to its servers, and from their answer back. */

import { createHash } from "node:crypto"
import type { JSONRPCRequest, JSONRPCResponse, Result } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import { Interceptor } from "../client/internal/call/model.ts"
import { Recent } from "../client/internal/recent.ts"
import type { Session } from "../client/Session.ts"
import type { Supervisor } from "../core/internal/supervisor.ts"
import { type Timer, Timers } from "../core/internal/timers.ts"
import { makeWarn, type Warn } from "../core/internal/warnings.ts"
import type { HubService } from "../hub/HubService.ts"
import { namesOf, splitName } from "../hub/internal/names.ts"
import { shownName } from "../hub/internal/poolSettings.ts"
import type { HeaderMap } from "../protocol/headers.ts"
import { stringifyJson } from "../protocol/json.ts"
import type { Params } from "../protocol/messages.ts"
import type { InboundRequest } from "../server/internal/backend/backend.ts"
import { errorResponse } from "../server/internal/backend/messages.ts"
import { MAX_REQUESTS } from "../server/internal/backend/requestTable.ts"
import { JSON_TYPE } from "../server/internal/http/refusal.ts"
import type { RoundTrip } from "../server/internal/http/roundTrip.ts"
import type { SessionError } from "../transport/Failures.ts"
import { challenges } from "../transport/internal/challenge.ts"
import { excerpt } from "../transport/internal/secrets.ts"
import { type CallInput, ProxiedCall } from "./calls/call.ts"
import type { Client } from "./clients/client.ts"
import {
  inCommandsWords,
  isServersError,
  serverNameIn,
  toClientError,
  withLoginFailure,
  withoutServerName
} from "./failures.ts"
import type { Monitor } from "./monitor.ts"
import type { Route } from "./routes.ts"
import { DEFAULT_IDLE } from "./servers.ts"
import type { ProxySettings, Target } from "./settings.ts"

/** For how many of the clients that were last active a handle is kept ready. */
const MAX_HANDLES = 1000

const TOO_MANY_NOTIFICATIONS = `A client has ${MAX_REQUESTS} notifications on their way to a server. Further ones are dropped.`

const NO_HEADERS: HeaderMap = {}

type Answerable = Pick<InboundRequest, "message" | "http">

const quoted = (name: unknown): string => JSON.stringify(Predicate.isString(name) ? excerpt(name, 80) : "")

export class Upstream {
  readonly settings: ProxySettings
  readonly hub: HubService
  readonly supervisor: Supervisor
  readonly monitor: Monitor
  readonly timers: Timers
  /** The open `subscriptions/listen` streams. */
  readonly listeners = new Set<Client>()
  /** A reload replaces it. */
  target: Target
  readonly warn: Warn
  /** How many of each client's notifications are on their way. */
  private readonly notifying = new WeakMap<Client, number>()
  private readonly handles = new Recent<Session>(MAX_HANDLES)

  constructor(settings: ProxySettings, hub: HubService, supervisor: Supervisor, monitor: Monitor) {
    this.settings = settings
    this.hub = hub
    this.supervisor = supervisor
    this.monitor = monitor
    this.timers = new Timers(supervisor)
    this.target = settings.target
    this.warn = makeWarn(supervisor)
  }

  get onLost(): ProxySettings["onLost"] {
    return this.settings.onLost
  }

  /** The proxy waits as long for a client that may have vanished, as for its next call. */
  get idle(): number {
    return this.settings.idle ?? DEFAULT_IDLE
  }

  afterIdle(action: () => void): Timer {
    return this.timers.after(this.idle, action)
  }

  /** The headers of this request that `--forward-header` names. */
  headersOf(http: RoundTrip | undefined): HeaderMap {
    const { forwardHeaders } = this.settings
    if (!http || forwardHeaders.length === 0) return NO_HEADERS
    const present = forwardHeaders.filter((name) => Predicate.isString(http.headers[name]))
    return Object.fromEntries(present.map((name) => [name, http.headers[name] as string]))
  }

  /** The principal of all who share sessions and forward these headers. */
  sharedPrincipal(headers: HeaderMap): string {
    if (headers === NO_HEADERS) return "shared"
    return `shared/${createHash("sha256").update(JSON.stringify(headers)).digest("base64url")}`
  }

  /** Runs `use` on the principal's sessions, as this call. */
  run<A>(
    route: Route,
    principal: string,
    call: ProxiedCall,
    use: (session: Session) => Effect.Effect<A, SessionError>
  ): Effect.Effect<A, SessionError> {
    const key = route === undefined ? principal : `${principal} ${route}`
    const session =
      this.handles.get(key) ??
      this.handles.set(
        key,
        route === undefined ? this.hub.session({ principal }) : this.hub.server(route, { principal })
      )
    return Effect.provideService(use(session), Interceptor, call)
  }

  /** Passes a client's notification on in the background. */
  notify(route: Route, principal: string, call: ProxiedCall, { method, params }: Session.Notification): void {
    const count = (change: number): unknown =>
      this.notifying.set(call.client, (this.notifying.get(call.client) ?? 0) + change)
    if (this.notifying.get(call.client) === MAX_REQUESTS) {
      this.warn("notifications", TOO_MANY_NOTIFICATIONS)
      return
    }
    count(1)
    const sent = this.run(route, principal, call, (session) => session.notify(method, params))
    this.supervisor.fork("notification", Effect.ignore(sent)).addObserver(() => count(-1))
  }

  newCall(input: CallInput): ProxiedCall {
    return new ProxiedCall(this, input)
  }

  readonly onHealed = (pool: string): void => {
    const message = "A fresh session has taken the place of one that had ended."
    this.monitor.count("heals")
    this.monitor.note("healed", this.serverOf(pool), message)
    this.supervisor.fork("log", Effect.logInfo(`${pool}: ${message}`))
  }

  /** Answers the request with what `outcome` gives, and notes that for the status page. */
  respond(
    route: Route,
    request: Answerable,
    outcome: Effect.Effect<Params, SessionError>
  ): Effect.Effect<JSONRPCResponse> {
    const { id, method, params } = request.message
    this.monitor.count("calls")
    return Effect.match(outcome, {
      onSuccess: (result): JSONRPCResponse => {
        if (method === "tools/list" && Array.isArray(result.tools)) this.noteTools(route, result.tools, params?.cursor)
        return { jsonrpc: "2.0", id, result: result as Result }
      },
      onFailure: (failure) => this.refuse(request, withLoginFailure(failure))
    })
  }

  private refuse({ message, http }: Answerable, failure: SessionError): JSONRPCResponse {
    const { front } = this.settings
    // On stdio, the client's user is the one who must run the command that a missing login names.
    const needsAddress = front === "stdio" && failure._tag === "Unauthorized"
    const response = errorResponse(
      message.id,
      toClientError(failure, needsAddress ? [] : Object.values(this.target.servers))
    )
    if (!isServersError(failure)) this.noteFailure(message, failure)
    if (failure._tag === "Unauthorized" && this.gotClientsToken(failure) && http && !http.isAnswered) {
      const challenge = challenges.get(failure)
      const headers = { ...JSON_TYPE, ...(challenge && { "www-authenticate": challenge }) }
      http.reportUnrun?.()
      http.reply(failure.status, headers, stringifyJson(response))
    }
    return response
  }

  /** Whether the server that has refused was sent the client's `Authorization`, and not that of its entry. */
  private gotClientsToken({ message }: SessionError): boolean {
    const entry = this.target.servers[this.serverOf(serverNameIn(message)) ?? ""]
    const own = entry && "url" in entry ? Object.keys(entry.headers ?? {}) : []
    return this.settings.forwardHeaders.includes("authorization") && !own.some((name) => /^authorization$/i.test(name))
  }

  /** The name in the config of the server that has this pool. */
  private serverOf(pool: string): string | undefined {
    return Object.keys(this.target.servers).find((name) => shownName(namesOf(name)) === pool)
  }

  private noteFailure({ method, params }: JSONRPCRequest, { _tag, message }: SessionError): void {
    const what = method === "tools/call" ? `The tool ${quoted(params?.name)}` : `The request ${quoted(method)}`
    const server = this.serverOf(serverNameIn(message))
    const text = inCommandsWords(message)
    this.monitor.noteFailure(server, _tag, server === undefined ? text : withoutServerName(text), what)
    this.warn(`${server} ${_tag}`, `${what} failed: ${text}`)
  }

  private noteTools(route: Route, tools: ReadonlyArray<unknown>, cursor: unknown): void {
    if (route === undefined) this.noteMergedTools(tools)
    else this.monitor.noteTools(route, tools, cursor !== undefined)
  }

  private noteMergedTools(tools: ReadonlyArray<unknown>): void {
    const byPrefix = new Map<string, Array<Params>>()
    for (const tool of tools as ReadonlyArray<Params>) {
      const [prefix = "", name] = splitName(String(tool.name)) ?? []
      byPrefix
        .set(prefix, byPrefix.get(prefix) ?? [])
        .get(prefix)
        ?.push({ name, description: tool.description })
    }
    for (const server of Object.keys(this.target.servers)) {
      const own = byPrefix.get(namesOf(server).prefix)
      if (own) this.monitor.noteTools(server, own, false)
    }
  }
}
