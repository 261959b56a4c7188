/** Revision 2026-07-28. The SDK's handler speaks it; this gives each request its place, conversation and span. */
import {
  createMcpHandler,
  isJSONRPCRequest,
  type JSONRPCResponse,
  type McpHttpHandler,
  type McpServer,
  type Server,
  SUPPORTED_PROTOCOL_VERSIONS,
  type Transport
} from "@modelcontextprotocol/server"
import { Effect, Result, type Scope } from "effect"
import type { HostError } from "../../HostError.ts"
import { type Call, isResponse, unsendable } from "../calls.ts"
import { HostConnection } from "../connection.ts"
import { isModern } from "../era.ts"
import type { Resident } from "../resident.ts"
import type { Exchange } from "./exchange.ts"
import { type Refusal, unsupported } from "./refusal.ts"
import { eventOf } from "./reply.ts"
import type { Site, Visit } from "./site.ts"

export interface Modern {
  readonly post: (visit: Visit, body: unknown) => Effect.Effect<void, Refusal | HostError>
  readonly notify: McpHttpHandler["notify"]
}

/** For telemetry: the error with which the SDK refused a request before any server saw it. */
const refusalIn = (text: string | undefined): JSONRPCResponse | undefined =>
  Result.getOrUndefined(Result.try(() => JSON.parse(text ?? "")))

/** Shows `listener` the transport that the SDK makes for a request, before the server is connected to it. */
const onConnect = (server: McpServer | Server, listener: (transport: Transport) => void): void => {
  const { connect } = server
  server.connect = (transport) => {
    server.connect = connect
    listener(transport)
    return server.connect(transport)
  }
}

/** Copies a stream to the client. */
const pipe = Effect.fnUntraced(function* (response: Response, exchange: Exchange) {
  const reader = (response.body as ReadableStream<Uint8Array>).getReader()
  exchange.open(response.status, Object.fromEntries(response.headers))
  while (true) {
    const { done, value } = yield* Effect.promise(() => reader.read().catch(() => ({ done: true, value: undefined })))
    if (done || !value) return undefined
    exchange.write(value)
  }
})

const isStream = (response: Response): boolean =>
  response.headers.get("content-type")?.startsWith("text/event-stream") === true

export const make = Effect.fnUntraced(function* (site: Site): Effect.fn.Return<Modern, never, Scope.Scope> {
  const servers = new WeakMap<Request, McpServer | Server>()
  const handler = createMcpHandler(({ requestInfo }) => servers.get(requestInfo as Request) as McpServer, {
    legacy: "reject"
  })
  yield* Effect.addFinalizer(() => Effect.promise(() => handler.close()))

  const serve = Effect.fnUntraced(function* (
    connection: HostConnection,
    server: McpServer | Server,
    exchange: Exchange,
    parsedBody: unknown
  ) {
    const { resident, calls } = connection
    const message = isJSONRPCRequest(parsedBody) ? parsedBody : undefined
    const subscribing = message?.method === "subscriptions/listen"
    const abort = new AbortController()
    const { url, headers } = exchange.request()
    const request = new Request(url, { method: "POST", headers, signal: abort.signal })
    servers.set(request, server)
    let call: Call | undefined
    let connected = false
    /** The response that the SDK delivers. Any other is the host's to deliver. */
    let sent: JSONRPCResponse | undefined
    onConnect(server, (transport) => {
      connected = true
      const [send, close] = [transport.send.bind(transport), transport.close.bind(transport)]
      transport.send = (outbound, options) => {
        if (!isResponse(outbound)) return send(outbound, options)
        sent = outbound
        return send(outbound, options).catch(() => calls.end(outbound.id, unsendable(outbound)))
      }
      // It runs the user's `onclose`, which may throw, and the SDK leaves that rejection unhandled.
      transport.close = () =>
        close().catch((error) => void site.ledger.supervisor.fork("session", Effect.logError(error)))
    })
    if (message && !subscribing) {
      calls.begin(message, (response) => {
        if (!response || response === sent) return
        const json = JSON.stringify(response)
        if (exchange.isAnswered) exchange.write(eventOf(json))
        exchange.reply(200, { "content-type": "application/json" }, json)
        abort.abort()
      })
      call = calls.get(message.id)
    }
    exchange.onGone(() => {
      calls.end(message?.id, undefined)
      // `request` follows the signal only weakly, so it is kept alive here for as long as the client may leave.
      abort.abort(request)
      resident.close("closed")
    })
    const { authInfo } = exchange.mount
    const response = yield* Effect.promise(() => handler.fetch(request, { parsedBody, ...(authInfo && { authInfo }) }))
    if (subscribing && isStream(response)) {
      // Like a GET stream, a subscription takes no place and holds up no shutdown.
      const end = Effect.sync(() => exchange.end())
      return void site.ledger.supervisor.fork("session", Effect.ensuring(pipe(response, exchange), end))
    }
    const text = yield* isStream(response) ? pipe(response, exchange) : Effect.promise(() => response.text())
    // A server that closed itself has sent nothing, and its handler may have run.
    if (connected && !sent) calls.cutOff("closed")
    sent ??= refusalIn(text)
    calls.end(message?.id, sent)
    if (call?.refusal && !exchange.isAnswered) return yield* call.refusal
    exchange.reply(response.status, Object.fromEntries(response.headers), text)
  })

  const post: Modern["post"] = ({ exchange, principal }, body) =>
    Effect.suspend(() => {
      let run: Effect.Effect<void, Refusal | HostError>
      const open = (resident: Resident) => {
        const connection = new HostConnection(site, resident)
        return Effect.map(connection.server, (server) => {
          run = isModern(server)
            ? serve(connection, server, exchange, body)
            : Effect.fail(unsupported(SUPPORTED_PROTOCOL_VERSIONS))
          return undefined
        })
      }
      return site.residents.admit({ kind: "request", principal, open }, (resident) =>
        Effect.ensuring(
          run,
          Effect.sync(() => resident.close("closed"))
        )
      )
    })

  return { post, notify: handler.notify }
})
