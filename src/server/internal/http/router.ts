/** The way of an HTTP request through the host. `serve` names its steps in order. */
import { SUPPORTED_PROTOCOL_VERSIONS } from "@modelcontextprotocol/server"
import { Effect, Exit } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { HostError } from "../../HostError.ts"
import type { Backend } from "../backend/backend.ts"
import { isRequest } from "../backend/messages.ts"
import type { Outbox } from "../backend/outbox.ts"
import { MAX_REQUESTS } from "../backend/requestTable.ts"
import { fail } from "../failures.ts"
import { keyedIn, withoutReplay } from "../replay/keyedPost.ts"
import type { RecordedCall } from "../replay/recordedCall.ts"
import type { Replay } from "../replay/replay.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { Settings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { acceptedBy } from "./accept.ts"
import { makeAuthenticate } from "./authenticate.ts"
import { makeTakeStream } from "./getStreams.ts"
import { type GuardRules, guard } from "./guard.ts"
import { HttpOutbox, makeKeepAlive } from "./httpOutbox.ts"
import { type Post, readRequest } from "./readRequest.ts"
import { type HttpRefusal, invalid, refusal, retryLater, unsupported } from "./refusal.ts"
import { makeRefuse } from "./refuse.ts"
import { asksForMetadata, serveMetadata } from "./resourceMetadata.ts"
import type { RoundTrip } from "./roundTrip.ts"
import type { FindSession } from "./sessionFinder.ts"

/** Answers the request, whatever happens. */
export type Router = (http: RoundTrip, rules: GuardRules) => void

const headersOf = ({ owner: { record } }: HostedSession): HeaderMap | undefined =>
  record.policy.kind === "session" ? { "mcp-session-id": record.id } : undefined

const TOO_MANY = `Too Many Requests: a client may have ${MAX_REQUESTS} in flight`

const checkRevision = ({ headers }: RoundTrip, backend: Backend): HttpRefusal | undefined => {
  const { revisions = SUPPORTED_PROTOCOL_VERSIONS } = backend
  const revision = headers["mcp-protocol-version"]
  return revision === undefined || revisions.includes(revision) ? undefined : unsupported(revisions)
}

/** With no GET stream, a notification is dropped. A question throws, since it would otherwise wait for its timeout. */
const sendOnGetStream =
  ({ requests }: HostedSession): Outbox["send"] =>
  (message) => {
    if (requests.isListening) return requests.send(message)
    if (isRequest(message)) throw new Error("The client accepts no stream on which to be asked.")
  }

const endSession = (session: HostedSession, http: RoundTrip): Effect.Effect<void, HostError> =>
  Effect.map(session.owner.end, () => {
    session.close("closed")
    http.reply(200, {})
  })

export const makeRouter = (
  settings: Pick<Settings, "principal" | "auth" | "anonymous" | "maxBodySize" | "refuseWith">,
  findSession: FindSession,
  supervisor: Supervisor,
  telemetry: Pick<Telemetry, "warn" | "refused">,
  authenticate = makeAuthenticate(settings, telemetry.warn),
  replay?: Replay
): Router => {
  const keepAlive = makeKeepAlive(supervisor)
  const takeStream = makeTakeStream(supervisor.clock)
  const refuse = makeRefuse(settings, telemetry)

  /** Leaves the POST in `read`, because a refusal may need its ids. */
  const serve = Effect.fnUntraced(function* (http: RoundTrip, rules: GuardRules, read: { post?: Post | undefined }) {
    yield* guard(http, rules)
    if (http.isAnswered) return
    const principal = yield* authenticate(http)
    read.post = yield* readRequest(http, settings.maxBodySize)
    const keyed = read.post && keyedIn(read.post)
    const admitted = keyed && (yield* replay ? replay.admit(http, principal, keyed) : withoutReplay(http, keyed))
    if (keyed && !admitted) return
    const post = keyed?.post ?? read.post
    const keyedCall = admitted === true ? undefined : admitted
    const session = yield* findSession(keyedCall?.http ?? http, principal, post)
    if (!post) return yield* http.method === "GET" ? openStream(session, http) : endSession(session, http)
    const call = keyedCall ?? (replay && (yield* replay.recordStream(session, http, post)))
    const outbox = yield* handToBackend(session, call?.http ?? http, post, call)
    if (!outbox) return
    // The handler goes first, so that a refusal or a result that it has at once needs no open stream.
    if (call?.priming && !http.isAnswered) yield* Effect.map(Effect.yieldNow, () => outbox.prime())
    const succeeded = yield* outbox.done
    if (!succeeded && post.era === "legacy" && post.handshake) session.endEverywhere()
  }, Effect.scoped)

  /** Gives the outbox through which the backend replies, or nothing if the POST is answered already. */
  const handToBackend = Effect.fnUntraced(function* (
    session: HostedSession,
    http: RoundTrip,
    { era, messages }: Post,
    call: RecordedCall | undefined
  ) {
    const advertising = replay?.advertising(messages)
    const advertise = advertising && (yield* advertising)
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
    if (call && !call.start(session, backend)) return yield* fail("cancelled")
    const outbox = new HttpOutbox(http, {
      recorder: call,
      requests: requests.length,
      headers: headersOf(session),
      keepAlive,
      defersStatus: era === "modern",
      defersPriming: backend.maySetStatus,
      accepted: acceptedBy(http),
      sendAside: sendOnGetStream(session)
    })
    session.requests.dispatch(backend, messages, advertise?.(outbox) ?? outbox, http)
    if (requests.length > 0) return outbox
    http.reply(202, {})
    outbox.end()
    return undefined
  })

  /** Holds a GET open for the rest of a stream that was cut, or else for the messages that relate to no request. */
  const openStream = Effect.fnUntraced(function* (session: HostedSession, http: RoundTrip) {
    const backend = yield* session.backend
    const obstacle = session.closedError ?? checkRevision(http, backend)
    if (obstacle) return yield* Effect.fail(obstacle)
    const resumed = replay?.resumeStream(session, http)
    if (resumed) return yield* resumed
    const open = (): Outbox => {
      const outbox = new HttpOutbox(http, { headers: headersOf(session), keepAlive })
      outbox.open()
      return outbox
    }
    if (takeStream(session.requests, http, open)) return backend.onListening?.()
    return yield* Effect.fail(refusal(409, "Conflict: the session has a GET stream already"))
  })

  return (http, rules) => {
    if (asksForMetadata(http, settings.auth)) return serveMetadata(http, settings.auth)
    const read: { post?: Post | undefined } = {}
    // Once the host's scope has closed, the fiber is interrupted before it starts.
    supervisor.fork("HTTP request", serve(http, rules, read)).addObserver((exit) => {
      if (Exit.isSuccess(exit)) return
      if (http.isAnswered) http.end()
      else refuse(http, exit.cause, read.post)
    })
  }
}
