/** The way of an HTTP request through the host. `serve` names its steps in order. */
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server"
import { Cause, Effect, Exit } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { Code } from "../../../protocol/messages.ts"
import { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import { isRequest } from "../backend/messages.ts"
import { MAX_REQUESTS } from "../backend/requestTable.ts"
import { hostError, isTransient } from "../failures.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { Settings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { makeAuthenticate } from "./authenticate.ts"
import { type GuardRules, guard } from "./guard.ts"
import { HttpOutbox, makeKeepAlive } from "./httpOutbox.ts"
import { type Post, readRequest } from "./readRequest.ts"
import { HttpRefusal, invalid, refusal, retryLater, unsupported } from "./refusal.ts"
import type { RoundTrip } from "./roundTrip.ts"
import type { FindSession } from "./sessionFinder.ts"

/** Answers the request, whatever happens. */
export type Router = (http: RoundTrip, rules: GuardRules) => void

const headersOf = ({ owner: { record } }: HostedSession): HeaderMap | undefined =>
  record.policy.kind === "session" ? { "mcp-session-id": record.id } : undefined

const TOO_MANY = `Too Many Requests: a session may have ${MAX_REQUESTS} in flight`

const checkRevision = ({ headers }: RoundTrip, backend: Backend): HttpRefusal | undefined => {
  const { revisions = SUPPORTED_PROTOCOL_VERSIONS } = backend
  const revision = headers["mcp-protocol-version"]
  return revision === undefined || revisions.includes(revision) ? undefined : unsupported(revisions)
}

const endSession = (session: HostedSession, http: RoundTrip): Effect.Effect<void, HostError> =>
  Effect.map(session.owner.end, () => {
    session.close("closed")
    http.reply(200, {})
  })

const refusalOf = (cause: Cause.Cause<unknown>): HttpRefusal => {
  const error = Cause.hasInterruptsOnly(cause) ? hostError("shutdown") : Cause.squash(cause)
  if (error instanceof HttpRefusal) return error
  if (!(error instanceof HostError)) return refusal(500, "Internal server error", Code.internalError)
  if (error.reason === "gone") return refusal(404, "Session not found", -32001)
  return isTransient(error) ? retryLater(503, error.message) : refusal(500, error.message, Code.internalError)
}

export const makeRouter = (
  settings: Pick<Settings, "principal" | "anonymous" | "maxBodySize">,
  findSession: FindSession,
  supervisor: Supervisor,
  telemetry: Pick<Telemetry, "warn" | "refused">
): Router => {
  const authenticate = makeAuthenticate(settings, telemetry.warn)
  const keepAlive = makeKeepAlive(supervisor)

  const serve = Effect.fnUntraced(function* (http: RoundTrip, rules: GuardRules) {
    yield* guard(http, rules)
    if (http.isAnswered) return
    const principal = yield* authenticate(http)
    const post = yield* readRequest(http, settings.maxBodySize)
    const session = yield* findSession(http, principal, post)
    if (!post) return yield* http.method === "GET" ? openStream(session, http) : endSession(session, http)
    const outbox = yield* handToBackend(session, http, post)
    if (!outbox) return
    const succeeded = yield* outbox.done
    if (!succeeded && post.era === "legacy" && post.handshake) session.endEverywhere()
  }, Effect.scoped)

  /** Gives the outbox through which the backend replies, or nothing if the POST is answered already. */
  const handToBackend = Effect.fnUntraced(function* (session: HostedSession, http: RoundTrip, { era, messages }: Post) {
    const backend = yield* session.backend
    if (backend.precheck) yield* backend.precheck(http, messages)
    if (http.isAnswered) return undefined
    // Nothing suspends from here on, so what has been checked still holds at the dispatch.
    const requests = messages.filter(isRequest)
    const isPastHandshake = era === "legacy" && requests[0]?.method !== "initialize"
    const obstacle = session.closedError ?? (isPastHandshake ? checkRevision(http, backend) : undefined)
    if (obstacle) return yield* Effect.fail(obstacle)
    const conflict = session.requests.conflictOf(requests)
    if (conflict === "duplicate id")
      return yield* Effect.fail(invalid("each request of a batch needs an id of its own"))
    if (conflict === "too many") return yield* Effect.fail(retryLater(429, TOO_MANY))
    const [headers, defersStatus] = [headersOf(session), era === "modern"]
    const outbox = new HttpOutbox(http, { requests: requests.length, headers, keepAlive, defersStatus })
    session.requests.dispatch(backend, messages, outbox, http)
    if (requests.length > 0) return outbox
    http.reply(202, {})
    outbox.end()
    return undefined
  })

  /** Holds a GET open for the messages that relate to no request. */
  const openStream = Effect.fnUntraced(function* (session: HostedSession, http: RoundTrip) {
    const { requests } = session
    const backend = yield* session.backend
    const obstacle = session.closedError ?? checkRevision(http, backend)
    if (obstacle) return yield* Effect.fail(obstacle)
    if (requests.isListening) return yield* Effect.fail(refusal(409, "Conflict: the session has a GET stream already"))
    const outbox = new HttpOutbox(http, { headers: headersOf(session), keepAlive })
    requests.listen(outbox)
    outbox.open()
    http.onGone(() => requests.stopListening())
  })

  return (http, rules) =>
    // Once the host's scope has closed, the fiber is interrupted before it starts.
    void supervisor.fork("HTTP request", serve(http, rules)).addObserver((exit) => {
      if (Exit.isSuccess(exit)) return
      if (http.isAnswered) return http.end()
      const { status, headers, body } = refusalOf(exit.cause)
      telemetry.refused(status)
      http.reply(status, headers, body)
    })
}
