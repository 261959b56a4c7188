/**
 * Revision 2026-07-28 over HTTP. The SDK's handler checks envelopes and headers, words the refusals, and keeps the
 * subscriptions. Results and the messages before them go through the request's outbox.
 */
import {
  createMcpHandler,
  isJSONRPCRequest,
  type JSONRPCRequest,
  type JSONRPCResponse,
  type McpServer,
  type Server,
  type ServerNotifier,
  type Transport
} from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Code } from "../../../protocol/messages.ts"
import { mirroredHeaders } from "../../../protocol/modern.ts"
import { MODERN_REVISION } from "../../../protocol/revisions.ts"
import type { ModernPost } from "../http/post.ts"
import { JSON_TYPE } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { Backend, InboundRequest } from "./backend.ts"
import { cutOff, isResponse } from "./messages.ts"

type SdkServer = McpServer | Server

export interface ModernHandler {
  readonly notify: ServerNotifier
  /** The backend of one POST that an SDK server answers. */
  readonly serveSdk: (server: SdkServer, http: RoundTrip, post: ModernPost) => Backend
  /** The same for a backend that needs no SDK server. A subscription reads its capabilities from `description`. */
  readonly serveDirect: (backend: Backend, description: Server, http: RoundTrip, post: ModernPost) => Backend
}

/** Whether the SDK's handler is sure to let a request through. */
const isWellFormed = ({ headers }: RoundTrip, { revision }: ModernPost, { method, params }: JSONRPCRequest): boolean =>
  revision === MODERN_REVISION &&
  headers["mcp-protocol-version"] === revision &&
  headers["mcp-method"] === method &&
  headers["mcp-name"] === mirroredHeaders(method, params, undefined)["mcp-name"]

/** Shows `listener` the transport that the SDK makes for a request, before the server is connected to it. */
const onConnect = (server: SdkServer, listener: (transport: Transport) => void): void => {
  const { connect } = server
  server.connect = (transport) => {
    server.connect = connect
    listener(transport)
    return server.connect(transport)
  }
}

/** Answers `http` with a response of the SDK's that is not a stream, and gives its body. */
const copyWhole = async (response: Response, http: RoundTrip): Promise<string> => {
  const body = await response.text()
  http.reply(response.status, Object.fromEntries(response.headers), body)
  return body
}

const copyStream = (response: Response, http: RoundTrip): Effect.Effect<void> =>
  Effect.promise(async () => {
    const reader = (response.body as ReadableStream<Uint8Array>).getReader()
    http.onGone(() => void reader.cancel())
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) http.write(chunk.value)
  }).pipe(Effect.ensuring(Effect.sync(() => http.end())))

export const makeModernHandler = Effect.fnUntraced(function* (
  supervisor: Supervisor
): Effect.fn.Return<ModernHandler, never, Scope.Scope> {
  const servers = new WeakMap<Request, SdkServer>()
  /** Requests that have passed the SDK's checks, and had no server to go on to. */
  const passed = new WeakSet<Request>()
  const serverOf = (request: Request): SdkServer => {
    const server = servers.get(request)
    if (server) return server
    passed.add(request)
    throw new Error("The host answers this request itself.")
  }
  const handler = createMcpHandler(({ requestInfo }) => serverOf(requestInfo as Request), { legacy: "reject" })
  yield* Effect.addFinalizer(() => Effect.promise(() => handler.close()))

  /** The SDK's response. Without a server it only checks the POST, and gives nothing if it finds no fault. */
  const forward = async (http: RoundTrip, post: ModernPost, server?: SdkServer, signal: AbortSignal | null = null) => {
    const { url, headers } = http.request()
    const request = new Request(url, { method: "POST", headers, signal })
    if (server) servers.set(request, server)
    const { authInfo } = http.mount
    // `request` follows `signal` only weakly. Its use after the `await` keeps it alive for as long as the call runs.
    const response = await handler.fetch(request, { parsedBody: post.body, ...(authInfo && { authInfo }) })
    return passed.has(request) ? undefined : response
  }

  /** Answers a subscription, a notification or an invalid body. */
  const answerOther = Effect.fnUntraced(function* (http: RoundTrip, post: ModernPost, server: SdkServer | undefined) {
    const response = yield* Effect.promise(() => forward(http, post, server))
    if (!response) return http.reply(202, {})
    if (!response.headers.get("content-type")?.startsWith("text/event-stream")) {
      return void (yield* Effect.promise(() => copyWhole(response, http)))
    }
    // Like a GET stream, a subscription takes no place and holds up no shutdown.
    http.open(response.status, Object.fromEntries(response.headers))
    supervisor.fork("subscription", copyStream(response, http))
  })

  const askServer = (server: SdkServer, http: RoundTrip, post: ModernPost, request: InboundRequest) =>
    Effect.callback<JSONRPCResponse>((resume, signal) => {
      const { id } = request.message
      const finish = (response: JSONRPCResponse): void => resume(Effect.succeed(response))
      let fallback: JSONRPCResponse | undefined
      onConnect(server, (transport) => {
        // If the server closes itself it sends nothing, though its handler may have run.
        fallback = cutOff(id, "closed")
        const send = transport.send.bind(transport)
        transport.send = async (message, options) => {
          if (!isResponse(message)) return options?.relatedRequestId === id ? request.send(message) : undefined
          if (!("error" in message)) return finish(message)
          // Only the SDK's transport knows which HTTP status goes with an error.
          fallback = message
          await send(message, options).catch(() => finish(message))
        }
      })
      const settle = async (response: Response | undefined): Promise<void> => {
        const hasOwnStatus = response && !http.isAnswered && (!fallback || [400, 404].includes(response.status))
        if (signal.aborted) return
        finish(hasOwnStatus ? JSON.parse(await copyWhole(response, http)) : (fallback ?? cutOff(id, "closed")))
      }
      forward(http, post, server, signal).then(settle, (error) => resume(Effect.die(error)))
    })

  return {
    notify: handler.notify,
    serveSdk: (server, http, post) => {
      onConnect(server, (transport) => {
        // `close` runs the user's `onclose`, which may throw, and the SDK leaves that rejection unhandled.
        const close = transport.close.bind(transport)
        transport.close = () => close().catch((error) => void supervisor.fork("log", Effect.logError(error)))
      })
      return {
        precheck: () => (post.messages.length > 0 ? Effect.void : answerOther(http, post, server)),
        answer: (request) => askServer(server, http, post, request)
      }
    },
    serveDirect: (backend, description, http, post) => ({
      precheck: () =>
        post.messages.length > 0
          ? Effect.void
          : answerOther(http, post, isJSONRPCRequest(post.body) ? description : undefined),
      answer: Effect.fnUntraced(function* (request) {
        const refusal = isWellFormed(http, post, request.message)
          ? undefined
          : yield* Effect.promise(() => forward(http, post))
        if (refusal) return JSON.parse(yield* Effect.promise(() => copyWhole(refusal, http))) as JSONRPCResponse
        const response = yield* backend.answer(request)
        const isUnknown = "error" in response && response.error.code === Code.methodNotFound
        if (isUnknown) http.reply(404, JSON_TYPE, JSON.stringify(response))
        return response
      })
    })
  }
})
