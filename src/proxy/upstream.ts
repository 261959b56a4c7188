/** The way from a client's request to its servers, for the backends of both eras. */
import { createHash } from "node:crypto"
import { Effect, Predicate } from "effect"
import { Interceptor } from "../client/internal/call/model.ts"
import { Recent } from "../client/internal/recent.ts"
import type { Session } from "../client/Session.ts"
import type { Supervisor } from "../core/internal/supervisor.ts"
import type { Warn } from "../core/internal/warnings.ts"
import type { HubService } from "../hub/HubService.ts"
import type { HeaderMap } from "../protocol/headers.ts"
import { MAX_REQUESTS } from "../server/internal/backend/requestTable.ts"
import type { RoundTrip } from "../server/internal/http/roundTrip.ts"
import type { SessionError } from "../transport/Failures.ts"
import { type CallInput, ProxiedCall } from "./calls/call.ts"
import type { ContinuityParts } from "./calls/continuity.ts"
import type { Client } from "./clients/client.ts"
import type { Route } from "./routes.ts"

/** For how many of the clients that were last active a handle is kept ready. */
const MAX_HANDLES = 1000

const TOO_MANY_NOTIFICATIONS = `A client has ${MAX_REQUESTS} notifications on their way to a server. Further ones are dropped.`

const NO_HEADERS: HeaderMap = {}

interface UpstreamParts extends ContinuityParts {
  readonly hub: Pick<HubService, "session" | "server" | "close">
  readonly supervisor: Supervisor
  readonly warn: Warn
  readonly forwardHeaders: ReadonlyArray<string>
}

/** The principal of all who share sessions and forward these headers. */
export const sharedPrincipal = (headers: HeaderMap): string =>
  headers === NO_HEADERS
    ? "shared"
    : `shared/${createHash("sha256").update(JSON.stringify(headers)).digest("base64url")}`

export class Upstream {
  private readonly parts: UpstreamParts
  /** How many of each client's notifications are on their way. */
  private readonly notifying = new WeakMap<Client, number>()
  private readonly handles = new Recent<Session>(MAX_HANDLES)

  constructor(parts: UpstreamParts) {
    this.parts = parts
  }

  /** The headers of this request that `--forward-header` names. */
  headersOf(http: RoundTrip | undefined): HeaderMap {
    const { forwardHeaders } = this.parts
    if (!http || forwardHeaders.length === 0) return NO_HEADERS
    const present = forwardHeaders.filter((name) => Predicate.isString(http.headers[name]))
    return Object.fromEntries(present.map((name) => [name, http.headers[name] as string]))
  }

  newCall(input: CallInput): ProxiedCall {
    return new ProxiedCall(this.parts, input)
  }

  /** Runs `use` on the principal's sessions, as this call. */
  run<A>(
    route: Route,
    principal: string,
    call: ProxiedCall,
    use: (session: Session) => Effect.Effect<A, SessionError>
  ): Effect.Effect<A, SessionError> {
    const { hub } = this.parts
    const key = route === undefined ? principal : `${principal} ${route}`
    const session =
      this.handles.get(key) ??
      this.handles.set(key, route === undefined ? hub.session({ principal }) : hub.server(route, { principal }))
    return Effect.provideService(use(session), Interceptor, call)
  }

  /** Passes a client's notification on in the background. */
  notify(route: Route, principal: string, call: ProxiedCall, { method, params }: Session.Notification): void {
    const { supervisor, warn } = this.parts
    const count = (change: number): unknown =>
      this.notifying.set(call.client, (this.notifying.get(call.client) ?? 0) + change)
    if (this.notifying.get(call.client) === MAX_REQUESTS) {
      warn("notifications", TOO_MANY_NOTIFICATIONS)
      return
    }
    count(1)
    const sent = this.run(route, principal, call, (session) => session.notify(method, params))
    supervisor.fork("notification", Effect.ignore(sent)).addObserver(() => count(-1))
  }

  /** Ends the principal's sessions in the background. */
  close(principal: string): void {
    const { hub, supervisor } = this.parts
    supervisor.fork("close", Effect.ignore(hub.close({ principal })))
  }
}
