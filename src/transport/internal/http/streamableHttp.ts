/** Streamable HTTP, in both protocol eras. */
import { Effect } from "effect"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { INITIALIZED, isReply, type Message } from "../../../protocol/messages.ts"
import type { Abandon, Channel, ChannelInput, Fault, OutgoingRequest, Receiver } from "../channel.ts"
import { isTransient } from "../faultTraits.ts"
import type { Cookie } from "./cookies.ts"
import { deliver } from "./deliver.ts"
import { eventIdOf, messagesOf } from "./events.ts"
import { Exchange, type HttpTarget } from "./exchange.ts"
import { hold, untilWanted, withdraw } from "./heldStreams.ts"
import { type GetStream, type ReplyChannel, ReplyReader } from "./replyReader.ts"
import { firstValue, type ResponseHeaders, type WireRequest } from "./wire.ts"

export class StreamableHttp implements Channel, ReplyChannel {
  readonly target: HttpTarget
  sessionId: string | undefined
  cookies: ReadonlyArray<Cookie>
  revision: string | undefined
  getStream: GetStream = "none"
  readonly receiver: Receiver
  private lastEventId: string | undefined
  private hasListened = false

  constructor(target: HttpTarget, { resume, receiver }: ChannelInput) {
    this.target = target
    this.sessionId = resume?.sessionId
    this.cookies = resume?.cookies ?? []
    this.receiver = receiver
  }

  request(outgoing: OutgoingRequest): Abandon {
    const reply = new ReplyReader(this, outgoing)
    reply.read(this.prepare("POST", outgoing.headers, outgoing.body))
    return () => reply.abandon()
  }

  send(body: string, headers: HeaderMap): Effect.Effect<void, Fault> {
    const { sessionId } = this
    // Some servers name the session only in their answer to `notifications/initialized`.
    const mayName = sessionId !== undefined || body === INITIALIZED
    return deliver(this.target, this, this.prepare("POST", headers, body), (answer) => {
      if (mayName) this.takeSessionId(answer, sessionId)
    })
  }

  /** An accepted POST may give the session a new id. A late answer must not bring back an id that has been replaced. */
  takeSessionId(headers: ResponseHeaders, sentSessionId: string | undefined): void {
    if (this.sessionId === sentSessionId) this.sessionId = firstValue(headers["mcp-session-id"]) || sentSessionId
  }

  listen(headers: HeaderMap, onOpen: () => void): Effect.Effect<number | undefined, Fault> {
    if (this.getStream === "none") this.getStream = "open"
    const request = this.prepare("GET", headers, undefined, this.lastEventId)
    return Effect.andThen(untilWanted(this), this.holdStream(request, onOpen))
  }

  /** Holds the GET stream open. It is one bare callback, since every idle session pays for the memory that it keeps. */
  private holdStream(request: WireRequest, onOpen: () => void): Effect.Effect<number | undefined, Fault> {
    return Effect.callback((resume) => {
      let delay: number | undefined
      let streamed = false
      const exchange = new Exchange(this.target, this, request, {
        onHead: (_, isStream) => {
          streamed = isStream
          this.hasListened ||= isStream
          if (isStream) onOpen()
        },
        onRetry: (millis) => {
          delay = millis
        },
        onEvent: (event) => {
          this.lastEventId = eventIdOf(event) ?? this.lastEventId
          for (const message of messagesOf(event)) this.takeUnasked(message)
        },
        onDone: (fault) => {
          withdraw(this)
          const refusal = this.refusalOfStream(fault, streamed)
          resume(refusal ? Effect.fail(refusal) : Effect.succeed(delay))
        }
      })
      hold(this, this.target.clock, exchange)
      exchange.start()
      return Effect.sync(() => {
        withdraw(this)
        exchange.abandon()
      })
    })
  }

  /** Takes note of how the GET ended. Gives nothing if it is simply to be opened again. */
  private refusalOfStream(fault: Fault | undefined, streamed: boolean): Fault | undefined {
    // A server that cannot replay from that id may still give a fresh stream.
    const stale = this.lastEventId !== undefined && fault?._tag === "HttpError" && fault.status === 400
    if (stale || fault?._tag === "Oversized") this.lastEventId = undefined
    if (stale || streamed) return undefined
    const refusal = fault ?? { _tag: "Malformed", detail: "not an event stream" }
    if (!this.hasListened && !isTransient(refusal)) this.getStream = "none"
    return refusal
  }

  isServerUp(headers: HeaderMap): Effect.Effect<boolean> {
    const request: WireRequest = { method: "GET", path: this.target.path, headers, body: undefined }
    return Effect.match(deliver(this.target, { cookies: this.cookies }, request), {
      onSuccess: () => true,
      onFailure: (fault) => !isTransient(fault)
    })
  }

  terminate(headers: HeaderMap): Effect.Effect<void, Fault> {
    if (this.sessionId === undefined) return Effect.void
    return Effect.catchIf(
      deliver(this.target, this, this.prepare("DELETE", headers, undefined)),
      (fault) => fault._tag === "HttpError" && (fault.status === 404 || fault.status === 405),
      () => Effect.void
    )
  }

  prepare(method: WireRequest["method"], own: HeaderMap, body: string | undefined, lastEventId?: string): WireRequest {
    // Not a spread: on Node 20, each name that is then added to the copy would cost a hidden class.
    const headers: Record<string, string> = Object.assign({}, own)
    headers.accept = method === "GET" ? "text/event-stream" : "application/json, text/event-stream"
    if (body !== undefined) headers["content-type"] = "application/json"
    if (this.sessionId !== undefined) headers["mcp-session-id"] = this.sessionId
    if (this.revision !== undefined) headers["mcp-protocol-version"] = this.revision
    if (lastEventId !== undefined) headers["last-event-id"] = lastEventId
    return { method, path: this.target.path, headers, body }
  }

  private takeUnasked(message: Message): void {
    if (!isReply(message)) this.receiver.onMessage(message)
    else if (this.receiver.onReply?.(message)) this.getStream = "carries replies"
  }
}
