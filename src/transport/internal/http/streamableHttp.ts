/** Streamable HTTP, in both protocol eras. */
import { Effect, Result } from "effect"
import type { EventSourceMessage } from "eventsource-parser"
import type { Timer } from "../../../core/internal/timers.ts"
import { FIELD_VALUE, type HeaderMap } from "../../../protocol/headers.ts"
import { isReply, type Message, parseMessages } from "../../../protocol/messages.ts"
import { isModern } from "../../../protocol/revisions.ts"
import {
  type Abandon,
  type Channel,
  type ChannelInput,
  type Fault,
  type OutgoingRequest,
  type Receiver,
  type RequestResult,
  resultOf
} from "../channel.ts"
import type { Cookie } from "./cookies.ts"
import { deliver, Exchange, exchange, first, type HttpTarget, type Reader } from "./exchange.ts"
import type { ResponseHeaders, WireRequest } from "./wire.ts"

/** Resumes in a row that bring no message, before a reply counts as cut. */
const MAX_EMPTY_RESUMES = 3
const RESUME_DELAY = 50
const MAX_EVENT_ID = 4096

export const messagesOf = (event: EventSourceMessage): ReadonlyArray<Message> =>
  event.data && (event.event ?? "message") === "message" ? parseMessages(event.data) : []

const idOf = ({ id }: EventSourceMessage): string | undefined =>
  id && id.length <= MAX_EVENT_ID && FIELD_VALUE.test(id) ? id : undefined

export class StreamableHttp implements Channel {
  readonly target: HttpTarget
  sessionId: string | undefined
  cookies: ReadonlyArray<Cookie>
  revision: string | undefined
  private readonly receiver: Receiver
  private lastEventId: string | undefined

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
    return deliver(this.target, this, this.prepare("POST", headers, body))
  }

  listen(headers: HeaderMap, onOpen: () => void): Effect.Effect<number | undefined, Fault> {
    let delay: number | undefined
    let streamed = false
    const held = exchange(this.target, this, this.prepare("GET", headers, undefined, this.lastEventId), {
      onHead: (_, isStream) => {
        streamed = isStream
        if (isStream) onOpen()
      },
      onRetry: (millis) => {
        delay = millis
      },
      onEvent: (event) => {
        this.lastEventId = idOf(event) ?? this.lastEventId
        for (const message of messagesOf(event)) if (!isReply(message)) this.receiver.onMessage(message)
      }
    })
    return Effect.matchEffect(held, {
      onSuccess: () =>
        streamed ? Effect.succeed(delay) : Effect.fail<Fault>({ _tag: "Malformed", detail: "not an event stream" }),
      onFailure: (fault) => {
        // A server that cannot replay from that id may still give a fresh stream.
        const stale = this.lastEventId !== undefined && fault._tag === "HttpError" && fault.status === 400
        if (stale || fault._tag === "Oversized") this.lastEventId = undefined
        return stale || streamed ? Effect.succeed(delay) : Effect.fail(fault)
      }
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
    const headers: Record<string, string> = { ...own }
    headers.accept = method === "GET" ? "text/event-stream" : "application/json, text/event-stream"
    if (body !== undefined) headers["content-type"] = "application/json"
    if (this.sessionId !== undefined) headers["mcp-session-id"] = this.sessionId
    if (this.revision !== undefined) headers["mcp-protocol-version"] = this.revision
    if (lastEventId !== undefined) headers["last-event-id"] = lastEventId
    return { method, path: this.target.path, headers, body }
  }
}

/** Reads the answer to one request, and resumes its stream from the last event when that is cut. */
class ReplyReader implements Reader {
  private readonly channel: StreamableHttp
  private readonly outgoing: OutgoingRequest
  private exchange: Exchange | undefined
  private timer: Timer | undefined
  private lastEventId: string | undefined
  private serverDelay: number | undefined
  private resuming = false
  private emptyResumes = 0
  private isStream = false
  private unreadable = false

  constructor(channel: StreamableHttp, outgoing: OutgoingRequest) {
    this.channel = channel
    this.outgoing = outgoing
  }

  read(request: WireRequest): void {
    this.exchange = new Exchange(this.channel.target, this.channel, request, this)
    this.exchange.start()
  }

  abandon(): void {
    this.channel.target.timers.clear(this.timer)
    this.exchange?.abandon()
  }

  onSent(sent: boolean): void {
    if (!this.resuming) this.outgoing.sent = sent
  }

  onHead(headers: ResponseHeaders, isStream: boolean): void {
    this.isStream = isStream
    // Only the handshake, which has no revision yet, may name the session.
    if (this.channel.revision === undefined) this.channel.sessionId ??= first(headers["mcp-session-id"]) || undefined
  }

  onRetry(millis: number): void {
    this.serverDelay = millis
  }

  onEvent(event: EventSourceMessage): void {
    this.lastEventId = idOf(event) ?? this.lastEventId
    const messages = messagesOf(event)
    if (messages.length > 0) this.emptyResumes = 0
    else if (event.data && (event.event ?? "message") === "message") this.unreadable = true
    this.take(messages)
  }

  onBody(text: string): void {
    this.take(parseMessages(text))
  }

  onDone(fault: Fault | undefined): void {
    const dropped = fault === undefined ? this.isStream : fault._tag === "Cut"
    const canResume = this.lastEventId !== undefined && !isModern(this.channel.revision)
    // A server that sets a delay is polling on purpose: the limit on silence ends that.
    const patient = fault === undefined && this.serverDelay !== undefined
    if (this.unreadable && dropped) this.fail({ _tag: "Malformed", detail: "an event is not a JSON-RPC message" })
    else if (dropped && canResume && (patient || this.emptyResumes < MAX_EMPTY_RESUMES)) this.resume()
    else if (this.resuming && fault?._tag !== "Oversized") this.fail({ _tag: "Cut", detail: "it could not be resumed" })
    else if (fault) this.fail(fault)
    else if (dropped) this.fail({ _tag: "Cut", detail: "the stream ended before the result" })
    else this.fail({ _tag: "Malformed", detail: "the body is not a JSON-RPC response to this request" })
  }

  private take(messages: ReadonlyArray<Message>): void {
    for (const message of messages) {
      if (!isReply(message)) {
        this.outgoing.onMessage(message)
      } else if (message.id === this.outgoing.id || (message.kind === "error" && this.isAboutRequest(message.id))) {
        this.settle(resultOf(message))
        return
      }
    }
  }

  /** Whether an error without the request's id is its answer. On a resume it is the GET that was refused. */
  private isAboutRequest(id: unknown): boolean {
    return !this.resuming && (!this.isStream || !id)
  }

  private resume(): void {
    const { channel } = this
    const delay = Math.max(this.serverDelay ?? 0, RESUME_DELAY * Math.min(++this.emptyResumes, 20))
    this.resuming = true
    this.timer = channel.target.timers.after(delay, () =>
      this.read(channel.prepare("GET", this.outgoing.headers, undefined, this.lastEventId))
    )
  }

  private fail(fault: Fault): void {
    this.settle(Result.fail(fault))
  }

  private settle(outcome: RequestResult): void {
    if (this.isStream) this.exchange?.linger()
    else this.exchange?.abandon()
    this.outgoing.settle(outcome)
  }
}
