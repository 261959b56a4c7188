/** Serves clients of revision 2026-07-28. They have no sessions, so all who forward the same headers share the servers'. */

import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Exit } from "effect"
import type { HeaderMap } from "../../protocol/headers.ts"
import { stringifyJson } from "../../protocol/json.ts"
import { Code, type RpcError } from "../../protocol/messages.ts"
import { MODERN_REVISION } from "../../protocol/revisions.ts"
import { NOT_FOUND, unsupportedRevision } from "../../server/internal/backend/answers.ts"
import type { Backend, InboundRequest } from "../../server/internal/backend/backend.ts"
import { errorResponse } from "../../server/internal/backend/messages.ts"
import { HttpOutbox, type KeepAlive, makeKeepAlive } from "../../server/internal/http/httpOutbox.ts"
import { answerUnlessRequest } from "../../server/internal/http/modernPost.ts"
import type { ModernPost } from "../../server/internal/http/readRequest.ts"
import { JSON_TYPE } from "../../server/internal/http/refusal.ts"
import type { RoundTrip } from "../../server/internal/http/roundTrip.ts"
import type { Client } from "../clients/client.ts"
import type { Respond } from "../respond.ts"
import type { Route } from "../routes.ts"
import type { Upstream } from "../upstream.ts"
import { type Forward, makeForward } from "./forward.ts"
import { type ListenRequest, listen } from "./listen.ts"
import { WaitingCalls, type WaitingParts } from "./rounds.ts"
import { REMOVED_METHODS, statusOf, toModernError } from "./translation.ts"

const MAX_LISTENERS = 10_000

const TOO_MANY_LISTENERS: RpcError = { code: Code.internalError, message: "Subscription limit reached" }

const refusalOf = ({ method, params }: Sdk.JSONRPCRequest): RpcError | undefined => {
  const revision = params?._meta?.[Sdk.PROTOCOL_VERSION_META_KEY]
  if (revision !== MODERN_REVISION) return unsupportedRevision(revision)
  return REMOVED_METHODS.has(method) ? NOT_FOUND : undefined
}

/** Gives an error the code and the HTTP status that it has in this revision. */
const inThisRevision = ({ message, http }: InboundRequest, given: Sdk.JSONRPCResponse): Sdk.JSONRPCResponse => {
  if (!("error" in given)) return given
  const response = errorResponse(message.id, toModernError(message.method, given.error))
  const status = statusOf(given.error)
  if (http && status !== undefined && !http.isAnswered) http.reply(status, JSON_TYPE, stringifyJson(response))
  return response
}

interface ModernParts extends WaitingParts {
  readonly upstream: Upstream
  readonly respond: Respond
}

export class ModernClients {
  /** The open `subscriptions/listen` streams. */
  readonly listeners = new Set<Client>()
  private readonly parts: ModernParts
  private readonly forward: Forward
  private readonly keepAlive: KeepAlive

  constructor(parts: ModernParts) {
    this.parts = parts
    this.forward = makeForward(parts.upstream, new WaitingCalls(parts))
    this.keepAlive = makeKeepAlive(parts.supervisor)
  }

  /** The backend of one POST. */
  backendOf(route: Route, post: ModernPost): Backend {
    return {
      precheck: (http) =>
        post.isWellFormedRequest ? Effect.void : Effect.sync(() => this.answerOther(route, http, post)),
      answer: (request) => this.answer(route, request)
    }
  }

  answer(route: Route, request: InboundRequest): Effect.Effect<Sdk.JSONRPCResponse> {
    const { message, http } = request
    const refusal = refusalOf(message)
    if (refusal) return Effect.sync(() => inThisRevision(request, errorResponse(message.id, refusal)))
    const headers = this.parts.upstream.headersOf(http)
    if (message.method === "subscriptions/listen") return this.listen(route, headers, request)
    const answered = this.parts.respond(route, request, this.forward.request(route, headers, request))
    return Effect.map(answered, (response) => inThisRevision(request, response))
  }

  /** The request table has dealt with a cancellation, and the pool sends its own. */
  accept(route: Route, { method, params }: Sdk.JSONRPCNotification, http: RoundTrip | undefined): void {
    if (method === "notifications/cancelled") return
    this.forward.notification(route, this.parts.upstream.headersOf(http), { method, params })
  }

  /** Answers a POST that is wrong, a notification, or a subscription. It leaves a valid request to `answer`. */
  private answerOther(route: Route, http: RoundTrip, { body, messages }: ModernPost): void {
    answerUnlessRequest(http, body)
    const isThisRevision = http.headers["mcp-protocol-version"] === MODERN_REVISION
    if (isThisRevision && Sdk.isJSONRPCNotification(body)) this.accept(route, body, http)
    if (!http.isAnswered && messages.length === 0) this.holdStream(route, http, body as Sdk.JSONRPCRequest)
  }

  /** Like a GET stream, a subscription takes no place on the host, and holds up no shutdown. */
  private holdStream(route: Route, http: RoundTrip, message: Sdk.JSONRPCRequest): void {
    const { upstream, supervisor } = this.parts
    const outbox = new HttpOutbox(http, { keepAlive: this.keepAlive })
    outbox.open()
    const request: ListenRequest = { message, send: (related) => outbox.send(related) }
    const fiber = supervisor.fork("subscription", this.listen(route, upstream.headersOf(http), request))
    const { id } = message
    const result = { resultType: "complete", _meta: { [Sdk.SUBSCRIPTION_ID_META_KEY]: id } }
    fiber.addObserver((exit) => outbox.end(Exit.isSuccess(exit) ? exit.value : { jsonrpc: "2.0", id, result }))
    http.onGone(() => fiber.interruptUnsafe())
  }

  private listen(route: Route, headers: HeaderMap, request: ListenRequest): Effect.Effect<Sdk.JSONRPCResponse> {
    const { upstream, respond } = this.parts
    const { message } = request
    if (this.listeners.size >= MAX_LISTENERS) return Effect.succeed(errorResponse(message.id, TOO_MANY_LISTENERS))
    return respond(route, { message, http: undefined }, listen(upstream, this.listeners, route, headers, request))
  }
}
