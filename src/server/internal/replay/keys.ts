/** Runs a keyed request at most once, and tells its outcome to whoever asks. `docs/replay.md` has the argument. */
import type { JSONRPCMessage, JSONRPCRequest, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, Predicate, type Scope } from "effect"
import { parseJson } from "../../../protocol/json.ts"
import { Code } from "../../../protocol/messages.ts"
import { ADVERTISEMENT, type Advertisement, type Key } from "../../../protocol/replay.ts"
import type { HostError } from "../../HostError.ts"
import { errorResponse, isResponse, progressTokenOf } from "../backend/messages.ts"
import { fail } from "../failures.ts"
import { HttpOutbox, type KeepAlive } from "../http/httpOutbox.ts"
import type { HttpRefusal } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { WhileConnected } from "./followers.ts"
import { INVALID_KEY, type KeyedPost, replyUnrun } from "./keyedPost.ts"
import type { Entered, Log, LoggedCall } from "./log.ts"
import { RecordedCall } from "./recordedCall.ts"
import { didNotRun, isRemembered, mayRecord, mayRun, type Standing } from "./verdicts.ts"

/** Gives the call if the POST is to be served. Otherwise it has been answered. */
export type AdmitKeyed = (
  http: RoundTrip,
  principal: string | undefined,
  keyed: KeyedPost
) => Effect.Effect<RecordedCall | undefined, HttpRefusal | HostError, Scope.Scope>

/** A request or an ask. */
type Inquiry = Extract<KeyedPost, { readonly request: JSONRPCRequest }>

export const advertisementOf = ({ id, time }: Standing, timeToLive: number): Advertisement => ({
  log: id,
  timeToLive,
  time: Math.floor(time)
})

/** A repeat has its own progress token, as it has its own id. */
const readdressed = (message: JSONRPCMessage, { params }: JSONRPCRequest): JSONRPCMessage => {
  const progressToken = params?._meta?.progressToken
  if (isResponse(message) || progressToken === undefined || progressTokenOf(message) === undefined) return message
  return { ...message, params: { ...message.params, progressToken } }
}

const answerWith = (response: JSONRPCResponse, { kind, request: { id } }: Inquiry): JSONRPCResponse =>
  kind === "ask" ? { jsonrpc: "2.0", id, result: { response } } : { ...response, id }

const unknown = ({ kind, request: { id } }: Inquiry, advertisement: Advertisement): JSONRPCResponse => {
  const _meta = { [ADVERTISEMENT]: advertisement }
  if (kind === "ask") return { jsonrpc: "2.0", id, result: { _meta } }
  const message = "The server cannot tell what became of the request with this key. It may have run."
  return errorResponse(id, {
    code: Code.internalError,
    message,
    data: { _tag: "OutcomeUnknown", reason: "key", _meta }
  })
}

/** For a key that has a record. A 503 would say that the request did not run, where an empty stream counts as a cut. */
const askAgain = (http: RoundTrip): Effect.Effect<void> => Effect.sync(() => new HttpOutbox(http).end())

export const makeAdmitKeyed = (
  log: Log,
  timeToLive: number,
  keepAlive: KeepAlive,
  whileConnected: WhileConnected
): AdmitKeyed => {
  /** Gives nothing for a key that has no record, and may not get one. */
  const enter = (key: Key, principal: string | undefined): Effect.Effect<Entered | undefined, HostError> =>
    Effect.flatMap(log.estimate, (estimate) =>
      mayRecord(key, estimate, timeToLive)
        ? log.enter(key, principal)
        : Effect.map(log.find(key.text), (call) => call && { _tag: "Found", call })
    )

  const answerUnknown = (outbox: HttpOutbox, inquiry: Inquiry): Effect.Effect<void, HostError> =>
    Effect.map(log.estimate, (standing) => outbox.end(unknown(inquiry, advertisementOf(standing, timeToLive))))

  /**
   * The one place that says "did not run", for a key that has been seen not to have run. The standing is read anew, since
   * the key's first record may have been removed until the moment at which that was seen.
   */
  const concludeUnrun = (http: RoundTrip, inquiry: Inquiry, isFull = false): Effect.Effect<void, HostError> =>
    Effect.map(log.standing, (standing) => {
      const { kind, key } = inquiry
      const advertisement = advertisementOf(standing, timeToLive)
      const isCertain = kind === "ask" ? didNotRun(key, standing) : isRemembered(key, standing)
      if (isCertain) replyUnrun(http, { unrun: key.text, advertisement, ...(isFull && { isFull }) })
      else new HttpOutbox(http).end(unknown(inquiry, advertisement))
    })

  /** Sends what the call has sent and goes on sending. A stream that ends with no response makes the pool ask again. */
  const follow = Effect.fnUntraced(function* (http: RoundTrip, inquiry: Inquiry, call: LoggedCall) {
    const { kind, request } = inquiry
    const given = kind === "ask" ? request.params?.after : 0
    const after = Predicate.isNumber(given) && Number.isSafeInteger(given) ? Math.max(given, 0) : 0
    const outbox = new HttpOutbox(http, { keepAlive })
    yield* Effect.addFinalizer(() => Effect.sync(() => outbox.dismiss()))
    let response: JSONRPCResponse | undefined
    const following = call.follow(after, (json) => {
      const message = parseJson(json) as JSONRPCMessage
      if (!isResponse(message)) return outbox.send(readdressed(message, request))
      response = message
      return undefined
    })
    const ending = yield* whileConnected(http, call.principal, following)
    if (response) return outbox.end(answerWith(response, inquiry))
    if (ending === "ended" || ending === "lost") return yield* answerUnknown(outbox, inquiry)
    // Only a status can say "did not run", and a keep-alive may have begun the response.
    if (ending !== "unrun" || http.isAnswered) return outbox.end()
    outbox.dismiss()
    yield* concludeUnrun(http, inquiry)
  }, Effect.scoped)

  return Effect.fnUntraced(function* (http, principal, keyed) {
    if (keyed.kind === "invalid") return yield* INVALID_KEY
    const { key } = keyed
    const entered = yield* enter(key, principal)
    if (entered?._tag === "Created") {
      const { call, standing } = entered
      if (keyed.kind === "request" && mayRun(key, standing, timeToLive)) {
        return yield* new RecordedCall(call, http, keyed.post).inScope
      }
      call.abandon()
    }
    const found = entered?._tag === "Found" && entered.call?.principal === principal ? entered.call : undefined
    if (keyed.kind === "cancellation") {
      if (entered?._tag === "Unread") return yield* fail("store")
      if (found) yield* found.cancel(keyed.params)
      http.reply(202, {})
    } else if (found) yield* Effect.catch(follow(http, keyed, found), () => askAgain(http))
    else if (entered?._tag === "Unread") yield* askAgain(http)
    else if (entered?._tag === "Created") yield* concludeUnrun(http, keyed)
    // A request may be turned away with no record. An ask needs one, to stop the request that may still come.
    else if (entered?._tag === "Found" || keyed.kind === "ask") yield* answerUnknown(new HttpOutbox(http), keyed)
    else yield* concludeUnrun(http, keyed, entered?._tag === "Full")
    return undefined
  })
}
