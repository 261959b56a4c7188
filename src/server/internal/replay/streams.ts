/** Streams that a client of a revision up to 2025-11-25 resumes with `Last-Event-ID`. */
import { randomUUID } from "node:crypto"
import type { JSONRPCMessage, JSONRPCRequest, RequestId } from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import { parseJson, stringifyJson } from "../../../protocol/json.ts"
import type { HostError } from "../../HostError.ts"
import { cutOff, isRequest, isResponse } from "../backend/messages.ts"
import { acceptedBy } from "../http/accept.ts"
import { HttpOutbox, type KeepAlive } from "../http/httpOutbox.ts"
import type { Post } from "../http/readRequest.ts"
import { type HttpRefusal, refusal } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { HostedSession } from "../session/hostedSession.ts"
import type { WhileConnected } from "./followers.ts"
import type { Log } from "./log.ts"
import { eventIdOf, RecordedCall } from "./recordedCall.ts"

export interface Streams {
  /** Gives nothing for a POST whose reply could not be resumed. */
  readonly recordStream: (
    session: HostedSession,
    http: RoundTrip,
    post: Post
  ) => Effect.Effect<RecordedCall | undefined, never, Scope.Scope>
  /** Gives nothing for a GET that names no event of ours. */
  readonly resumeStream: (
    session: HostedSession,
    http: RoundTrip
  ) => Effect.Effect<void, HttpRefusal | HostError> | undefined
}

const FIRST_PRIMED_REVISION = "2025-11-25"

const EVENT_ID = /^([\da-f-]{36})\.(\d{1,15})$/

/** The index of the errors that end a stream whose rest is lost. */
const LAST_INDEX = 1e15 - 1

/** A stream's record holds the ids of its requests, and an id may be as long as a body. */
const MAX_ID_LENGTH = 128

/** The answer to these is plain JSON, and costs nothing to ask for again. */
const isPlain = ({ method }: JSONRPCRequest): boolean => /^(initialize|ping|tasks\/(get|cancel))$|\/list$/.test(method)

/** With the session's id in it, no other session can name the stream. */
const callIdOf = ({ owner }: HostedSession, stream: string): string => `${owner.record.id}/${stream}`

export const makeStreams = (log: Log, keepAlive: KeepAlive, whileConnected: WhileConnected): Streams => {
  const recordStream: Streams["recordStream"] = (session, http, post) => {
    const requests = post.messages.filter(isRequest)
    const ids = requests.map(({ id }) => id)
    const hasStream = session.owner.record.policy.kind === "session" && acceptedBy(http) !== "json"
    if (!hasStream || requests.every(isPlain) || ids.some((id) => String(id).length > MAX_ID_LENGTH)) {
      return Effect.undefined
    }
    const stream = { id: randomUUID(), isPrimed: (http.headers["mcp-protocol-version"] ?? "") >= FIRST_PRIMED_REVISION }
    return Effect.flatMap(log.openStream(callIdOf(session, stream.id), session.principal, ids), (call) =>
      call ? new RecordedCall(call, http, post, stream).inScope : Effect.undefined
    )
  }

  const resume = Effect.fnUntraced(function* (session: HostedSession, http: RoundTrip, stream: string, after: number) {
    const call = yield* log.find(callIdOf(session, stream))
    // A client takes 404 for the loss of its session.
    if (!call) return yield* Effect.fail(refusal(400, "Bad Request: Last-Event-ID is unknown or has expired"))
    // This status tells a reader of events not to come back.
    if (call.isOverAt(after)) return http.reply(204, {})
    const outbox = new HttpOutbox(http, { keepAlive })
    yield* Effect.addFinalizer(() => Effect.sync(() => outbox.dismiss()))
    const unanswered = new Set<RequestId | undefined>(call.requestIds)
    const following = Effect.suspend(() => {
      outbox.open()
      return call.follow(after, (json, index) => {
        const message = parseJson(json) as JSONRPCMessage
        if (isResponse(message)) unanswered.delete(message.id)
        return outbox.resend(json, eventIdOf(stream, index))
      })
    })
    if ((yield* whileConnected(http, session.principal, following)) === "lost") {
      // The id is past every event, so a client that comes back with it is not told again.
      const last = eventIdOf(stream, LAST_INDEX)
      for (const id of unanswered) outbox.resend(stringifyJson(cutOff(id as RequestId, "lost")), last)
    }
    outbox.end()
  }, Effect.scoped)

  return {
    recordStream,
    resumeStream: (session, http) => {
      const [, stream, index] = EVENT_ID.exec(http.headers["last-event-id"] ?? "") ?? []
      if (stream === undefined) return undefined
      return Number(index) === LAST_INDEX
        ? Effect.sync(() => http.reply(204, {}))
        : resume(session, http, stream, Number(index))
    }
  }
}
