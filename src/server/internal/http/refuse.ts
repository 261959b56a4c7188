/** Answers a request that the host will not serve. */
import { isJSONRPCRequest, type JSONRPCRequest } from "@modelcontextprotocol/server"
import { Cause, Effect, Exit } from "effect"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import { isLaterRound } from "../../../protocol/modern.ts"
import { REFUSED_HEADER } from "../../../protocol/refusal.ts"
import { HostError } from "../../HostError.ts"
import { errorResponse, isAboutTask } from "../backend/messages.ts"
import { hostError, isTransient } from "../failures.ts"
import type { Settings } from "../settings.ts"
import type { Telemetry } from "../telemetry.ts"
import { acceptedBy } from "./accept.ts"
import { HttpOutbox } from "./httpOutbox.ts"
import { type Post, readRequest } from "./readRequest.ts"
import { HttpRefusal, refusal, retryLater } from "./refusal.ts"
import { namingMetadata } from "./resourceMetadata.ts"
import type { RoundTrip } from "./roundTrip.ts"

/** `post` is absent if the body has not been read. */
export type Refuse = (http: RoundTrip, cause: Cause.Cause<unknown>, post: Post | undefined) => void

const refusalOf = (cause: Cause.Cause<unknown>): HttpRefusal => {
  const error = Cause.hasInterruptsOnly(cause) ? hostError("shutdown") : Cause.squash(cause)
  if (error instanceof HttpRefusal) return error
  if (!(error instanceof HostError)) return refusal(500, "Internal server error", Code.internalError)
  if (error.reason === "gone") return refusal(404, "Session not found", -32001)
  return isTransient(error) ? retryLater(503, error.message) : refusal(500, error.message, Code.internalError)
}

const replyWithStatus = (http: RoundTrip, { status, headers, body }: HttpRefusal): void =>
  http.reply(status, headers, body)

/** A client has nothing to lose at its handshake, and there a status tells a load balancer to try another replica. */
const requestsToAnswer = (post: Post | undefined): ReadonlyArray<JSONRPCRequest> => {
  if (!post || (post.era === "legacy" && post.handshake)) return []
  const messages = post.era === "modern" ? [post.body] : post.messages
  return messages.filter(isJSONRPCRequest)
}

/** Clients take the code -32000 for a closed connection, and the word "session" for a lost one, so neither is used. */
const errorOf = (refusal: HttpRefusal, request: JSONRPCRequest): RpcError => {
  const { status, message = "The server is busy. Try again shortly." } = refusal
  const hasBegun = isLaterRound(request.params) || isAboutTask(request)
  const verdict = hasBegun
    ? "The request was not taken, but the call that it belongs to may have run."
    : "The request did not run."
  return {
    code: Code.internalError,
    message: `${verdict} ${message.replace("session store", "store")}`,
    data: { _tag: hasBegun ? "OutcomeUnknown" : "Unavailable", status }
  }
}

/** Answers with status 200 and a JSON-RPC error for each request. A POST that has none gets the status. */
const replyWithErrors = (http: RoundTrip, refusal: HttpRefusal, post: Post | undefined): void => {
  const requests = requestsToAnswer(post)
  const headers = { [REFUSED_HEADER]: String(refusal.status), "retry-after": refusal.headers["retry-after"] ?? "1" }
  const outbox = new HttpOutbox(http, { requests: requests.length, headers, accepted: acceptedBy(http) })
  for (const request of requests) outbox.end(errorResponse(request.id, errorOf(refusal, request)))
  if (requests.length === 0) replyWithStatus(http, refusal)
}

export const makeRefuse =
  (
    { auth, refuseWith, maxBodySize }: Pick<Settings, "auth" | "refuseWith" | "maxBodySize">,
    telemetry: Pick<Telemetry, "refused">
  ): Refuse =>
  (http, cause, post) => {
    const refusal = namingMetadata(refusalOf(cause), auth)
    telemetry.refused(refusal.status)
    const isTemporary = refusal.status === 429 || refusal.status === 503
    if (refuseWith === "status" || !isTemporary) return replyWithStatus(http, refusal)
    if (post) return replyWithErrors(http, refusal, post)
    // The ids are in the body. The supervisor cannot read it, since a host that has shut down must still refuse.
    Effect.runFork(readRequest(http, maxBodySize)).addObserver((exit) =>
      replyWithErrors(http, refusal, Exit.isSuccess(exit) ? exit.value : undefined)
    )
  }
