import {
  type JSONRPCMessage,
  type JSONRPCResponse,
  type MessageExtraInfo,
  type ScopeChallengeHandler,
  SUPPORTED_PROTOCOL_VERSIONS,
  type Transport,
  type TransportSendOptions
} from "@modelcontextprotocol/server"
import { Effect, type Schema, type Scope } from "effect"
import type { HostError } from "../../HostError.ts"
import { type Call, cancelledBy, isRequest, isResponse, MAX_CALLS, unsendable } from "../calls.ts"
import type { HostConnection } from "../connection.ts"
import { isModern } from "../era.ts"
import { fail } from "../failures.ts"
import { agents } from "../settings.ts"
import { settle } from "../settle.ts"
import type { Exchange, ResponseHeaders } from "./exchange.ts"
import { invalid, Refusal, unsupported } from "./refusal.ts"
import { type Replies, Reply } from "./reply.ts"
import { checkScopes } from "./scopes.ts"
import { ServerIds } from "./serverIds.ts"

const serialize = (response: JSONRPCResponse): string => {
  try {
    return JSON.stringify(response)
  } catch {
    return JSON.stringify(unsendable(response))
  }
}

/**
 * Streamable HTTP up to revision 2025-11-25, for one session or one stateless request. The SDK's own transport leaves
 * callers hanging when it closes, keeps an entry for every cancelled call, and builds a web stream for every reply.
 */
export class HttpTransport implements Transport {
  sessionId?: string
  onmessage?: Transport["onmessage"]
  onclose?: () => void
  onerror?: (error: Error) => void
  private readonly connection: HostConnection
  private readonly replies: Replies
  private readonly headers: ResponseHeaders = {}
  private readonly ids = new ServerIds()
  private versions: ReadonlyArray<string> = SUPPORTED_PROTOCOL_VERSIONS
  private scopes: ScopeChallengeHandler | undefined
  private standalone: Reply | undefined
  private modern = true

  private constructor(connection: HostConnection, replies: Replies) {
    this.connection = connection
    this.replies = replies
    const { resident, calls } = connection
    if (resident.tenant.kind === "session") {
      this.sessionId = resident.tenant.id
      this.headers = { "mcp-session-id": this.sessionId }
    }
    resident.onClose = (reason) => {
      calls.cutOff(reason)
      this.standalone?.end()
      // The SDK aborts its handlers here, and runs the user's `onclose`, which may throw.
      connection.home.ledger.supervisor.fork(
        "session",
        Effect.ignore(
          Effect.try(() => this.onclose?.()),
          { log: "Error" }
        )
      )
    }
  }

  /** A transport with a new server connected to it. */
  static open(connection: HostConnection, replies: Replies): Effect.Effect<HttpTransport, HostError, Scope.Scope> {
    return Effect.flatMap(connection.server, (server) => {
      const transport = new HttpTransport(connection, replies)
      transport.modern = isModern(server)
      return Effect.as(connection.guard(settle(() => server.connect(transport as never))), transport)
    })
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {
    const { resident, home } = this.connection
    if (resident.reason) return
    // The server has closed its own session, which must then end on every replica.
    const close = Effect.sync(() => resident.close("closed"))
    home.ledger.persist(Effect.ensuring(resident.tenant.end, close))
  }

  setSupportedProtocolVersions(versions: Array<string>): void {
    this.versions = versions
  }

  setScopeChallengeResolver(resolver: ScopeChallengeHandler): void {
    this.scopes = resolver
  }

  async send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    const { calls } = this.connection
    if (isResponse(message)) return calls.end(message.id, message)
    const related = options?.relatedRequestId
    const outbound = this.ids.outbound(message)
    const call = related === undefined ? undefined : calls.get(related)
    if (call?.send) call.send(outbound)
    else if (related === undefined && this.standalone) this.standalone.send(outbound)
    else if (isRequest(message)) {
      // A question that nobody can hear would be waited on until it timed out.
      const send = related === undefined ? calls.sole?.send : undefined
      if (!send) throw new Error("The client has no stream open on which to be asked.")
      send(outbound)
    }
  }

  /** Takes a rebuilt server through the handshake that its session began with. */
  replay(handshake: Schema.JsonObject): Effect.Effect<void, HostError> {
    const request = { jsonrpc: "2.0", id: "replay", method: "initialize", params: handshake } as const
    return Effect.callback((resume) => {
      this.connection.calls.begin(request, (response) => {
        if (!response || "error" in response) return resume(fail("gone"))
        this.onmessage?.({ jsonrpc: "2.0", method: "notifications/initialized" })
        resume(Effect.void)
      })
      this.onmessage?.(request)
    })
  }

  /** Delivers a POST, and waits until each of its requests has been answered. True if none ended in an error. */
  post(exchange: Exchange, messages: ReadonlyArray<JSONRPCMessage>): Effect.Effect<boolean, Refusal | HostError> {
    const deliver = Effect.callback<boolean, Refusal | HostError>((resume) => {
      const refusal = this.refusalOf(exchange, messages)
      if (refusal) return resume(refusal)
      this.expect(exchange, messages, resume)
      const extra = this.extraOf(exchange)
      for (const message of messages) {
        const inbound = this.ids.inbound(message)
        if (inbound) this.onmessage?.(inbound, extra)
        this.connection.calls.end(cancelledBy(message), undefined)
      }
      if (messages.some(isRequest)) return
      exchange.reply(202, {})
      resume(Effect.succeed(true))
    })
    const { scopes } = this
    if (!scopes) return deliver
    return messages.reduceRight(
      (next, message) =>
        isRequest(message) ? Effect.andThen(checkScopes(scopes, message, exchange.mount.authInfo), next) : next,
      deliver
    )
  }

  /** Holds a GET open for messages that relate to no request. */
  listen(exchange: Exchange): Effect.Effect<void, Refusal | HostError> {
    return Effect.suspend(() => {
      const refusal = this.refusalOf(exchange, [])
      if (refusal) return refusal
      if (this.standalone) {
        return Effect.fail(new Refusal({ status: 409, message: "Conflict: the session has a GET stream already" }))
      }
      const reply = new Reply(exchange, this.replies, this.headers)
      this.standalone = reply
      reply.begin()
      exchange.onGone(() => {
        reply.end()
        this.standalone = undefined
      })
      return Effect.void
    })
  }

  private refusalOf(
    exchange: Exchange,
    messages: ReadonlyArray<JSONRPCMessage>
  ): Effect.Effect<never, Refusal | HostError> | undefined {
    const { calls, resident } = this.connection
    const { reason, tenant } = resident
    if (reason === "shutdown") return fail("shutdown")
    // Idle here, a shared session has only lost its place: it may be in use on another replica.
    if (reason) return fail(reason === "capacity" || (reason === "idle" && tenant.shared) ? "capacity" : "gone")
    const version = exchange.headers["mcp-protocol-version"]
    const requests = messages.filter(isRequest)
    if (version !== undefined && !this.versions.includes(version) && requests[0]?.method !== "initialize") {
      return Effect.fail(unsupported(this.versions))
    }
    if (calls.size + requests.length > MAX_CALLS) {
      const message = `Too Many Requests: a session may have ${MAX_CALLS} in flight`
      return Effect.fail(new Refusal({ status: 429, message, headers: { "retry-after": "1" } }))
    }
    const repeats = requests.some(({ id }, at) => calls.get(id) || requests.findIndex((other) => other.id === id) < at)
    return repeats ? Effect.fail(invalid("a request with this id is in flight")) : undefined
  }

  private expect(
    exchange: Exchange,
    messages: ReadonlyArray<JSONRPCMessage>,
    done: (outcome: Effect.Effect<boolean, HostError>) => void
  ): void {
    const requests = messages.filter(isRequest)
    if (requests.length === 0) return
    const reply = new Reply(exchange, this.replies, this.headers)
    let left = requests.length
    let succeeded = true
    const onEnd = (response: JSONRPCResponse | undefined, { refusal }: Call): void => {
      if (refusal && requests.length === 1 && !exchange.isAnswered) {
        this.replies.delete(reply)
        done(Effect.fail(refusal))
        return
      }
      succeeded &&= response !== undefined && !("error" in response)
      const json = response && serialize(response)
      if (--left === 0) {
        reply.end(json)
        done(Effect.succeed(succeeded))
      } else if (json !== undefined) {
        reply.send(json)
      }
    }
    for (const request of requests) this.connection.calls.begin(request, onEnd, (message) => reply.send(message))
  }

  private extraOf(exchange: Exchange): MessageExtraInfo {
    // An agent's turn cannot see the web request, which is costly to build.
    if (agents.has(this.connection.home.ledger.settings.server)) return {}
    const { authInfo } = exchange.mount
    const request = exchange.request()
    if (this.modern) return authInfo ? { request, authInfo } : { request }
    return {
      request,
      authInfo,
      requestInfo: { headers: exchange.headers, url: new URL(request.url) }
    } as MessageExtraInfo
  }
}
