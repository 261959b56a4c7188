/**
 * Revision 2026-07-28 over HTTP, for an SDK server. The SDK's handler checks envelopes and headers, words the refusals,
 * and keeps the subscriptions. Results and the messages before them go through the request's outbox.
 */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, type Scope } from "effect"
import type { Supervisor } from "../../../core/internal/supervisor.ts"
import { Code, type RpcError } from "../../../protocol/messages.ts"
import type { Backend, InboundRequest } from "../backend/backend.ts"
import { cutOff, errorResponse, isResponse } from "../backend/messages.ts"
import { JSON_TYPE } from "../http/refusal.ts"
import type { RoundTrip } from "../http/roundTrip.ts"
import type { SdkServer } from "./sdkCopies.ts"

/** What the SDK's handler answers at a limit of its own. */
const TOO_MANY_SUBSCRIPTIONS: RpcError = { code: Code.internalError, message: "Subscription limit reached" }

export interface ModernHandler {
  readonly notify: Sdk.ServerNotifier
  /** The backend of one POST. `admit` counts a subscription until its result is called, or gives nothing at a limit. */
  readonly backendOf: (
    server: SdkServer,
    http: RoundTrip,
    body: unknown,
    admit: () => (() => void) | undefined
  ) => Backend
}

/** Shows `listener` the transport that the SDK makes for a request, before the server is connected to it. */
const onConnect = (server: SdkServer, listener: (transport: Sdk.Transport) => void): void => {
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

const copyStream = async (response: Response, http: RoundTrip): Promise<void> => {
  const reader = (response.body as ReadableStream<Uint8Array>).getReader()
  http.open(response.status, Object.fromEntries(response.headers))
  http.onGone(() => void reader.cancel())
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) http.write(chunk.value)
}

export const makeModernHandler = Effect.fnUntraced(function* (
  supervisor: Supervisor
): Effect.fn.Return<ModernHandler, never, Scope.Scope> {
  const servers = new WeakMap<object, SdkServer>()
  const serverOf: Sdk.McpServerFactory = ({ requestInfo }) => servers.get(requestInfo as Request) as SdkServer
  const handler = Sdk.createMcpHandler(serverOf, { legacy: "reject", maxSubscriptions: Infinity })
  yield* Effect.addFinalizer(() => Effect.promise(() => handler.close()))

  const backendOf: ModernHandler["backendOf"] = (server, http, parsedBody, admit) => {
    onConnect(server, (transport) => {
      // `close` runs the user's `onclose`, which may throw, and the SDK leaves that rejection unhandled.
      const close = transport.close.bind(transport)
      transport.close = () => close().catch((error) => void supervisor.fork("error log", Effect.logError(error)))
    })

    const forward = (signal: AbortSignal | null): Promise<Response> => {
      const { url, headers } = http.request()
      const { authInfo } = http.mount
      const request = new Request(url, { method: "POST", headers, signal })
      servers.set(request, server)
      // `request` follows `signal` only weakly. The `finally` keeps it alive for as long as the call runs.
      return handler
        .fetch(request, { parsedBody, ...(authInfo && { authInfo }) })
        .finally(() => servers.delete(request))
    }

    const serveSubscription = async (response: Response): Promise<void> => {
      const leave = admit()
      if (!leave) {
        const { id } = parsedBody as Sdk.JSONRPCRequest
        http.reply(200, JSON_TYPE, JSON.stringify(errorResponse(id, TOO_MANY_SUBSCRIPTIONS)))
        return response.body?.cancel()
      }
      // Like a GET stream, a subscription takes no place and holds up no shutdown.
      const copied = Effect.promise(() => copyStream(response, http))
      supervisor.fork("subscription", copied).addObserver(() => {
        leave()
        http.end()
      })
    }

    /** Answers a subscription, a notification or an invalid body. */
    const answerOther = Effect.callback<void>((resume) => {
      // The SDK's handler waits for the server's extensions to be set up, which may hang.
      http.onGone(() => resume(Effect.void))
      const answered = forward(null).then(async (response) => {
        const isStream = response.headers.get("content-type")?.startsWith("text/event-stream")
        await (isStream ? serveSubscription(response) : copyWhole(response, http))
      })
      answered.then(
        () => resume(Effect.void),
        (defect) => resume(Effect.die(defect))
      )
    })

    const ask = async (request: InboundRequest, signal: AbortSignal, finish: (sent: Sdk.JSONRPCResponse) => void) => {
      const { id } = request.message
      let failure: Sdk.JSONRPCResponse | undefined
      onConnect(server, (transport) => {
        // If the server closes itself it sends nothing, though its handler may have run.
        failure = cutOff(id, "closed")
        const send = transport.send.bind(transport)
        transport.send = async (message, options) => {
          if (!isResponse(message)) return options?.relatedRequestId === id ? request.send(message) : undefined
          if (!("error" in message)) {
            finish(message)
            // As the SDK's transport would. That aborts the handler's signal, to which it may have tied its clean-up.
            return transport.close()
          }
          // Only the SDK's transport knows which HTTP status goes with an error.
          failure = message
          await send(message, options).catch(() => finish(message))
        }
      })
      const response = await forward(signal)
      if (signal.aborted) return
      // The SDK refuses a call for its scopes before it connects the server.
      if (!failure && response.status === 403) http.reportUnrun?.()
      const hasOwnStatus = !http.isAnswered && (response.status === 400 || response.status === 404)
      finish(failure && !hasOwnStatus ? failure : JSON.parse(await copyWhole(response, http)))
    }

    return {
      precheck: (_, messages) => (messages.length > 0 ? Effect.void : answerOther),
      answer: (request) =>
        Effect.callback((resume, signal) => {
          ask(request, signal, (sent) => resume(Effect.succeed(sent))).catch((defect) => resume(Effect.die(defect)))
        })
    }
  }

  return { notify: handler.notify, backendOf }
})
