/** Reads the answer to one POST of Streamable HTTP, and resumes its stream from the last event when that is cut. */
import { Result } from "effect"
import type { EventSourceMessage } from "eventsource-parser"
import { backoff } from "../../../core/internal/backoff.ts"
import type { Timer } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { idKey, isReply, type Message, parseMessages, type Reply } from "../../../protocol/messages.ts"
import { isModern } from "../../../protocol/revisions.ts"
import {
  ENDED_EARLY,
  type Fault,
  type OutgoingRequest,
  type Receiver,
  type RequestResult,
  resultOf
} from "../channel.ts"
import { isTransient, parseRetryAfter, refusesCredentials } from "../faultTraits.ts"
import { eventIdOf, isMessageEvent, messagesOf } from "./events.ts"
import { Exchange, type HttpTarget, type Jar, type ResponseReader } from "./exchange.ts"
import type { ResponseHeaders, WireRequest } from "./wire.ts"

/** What is known of a session's GET stream. `open` includes one that is being opened, or will be again. */
export type GetStream = "none" | "open" | "carries replies"

/** What reading a reply needs of its channel. */
export interface ReplyChannel extends Jar {
  readonly target: HttpTarget
  readonly receiver: Receiver
  readonly revision: string | undefined
  readonly getStream: GetStream
  readonly sessionId: string | undefined
  takeSessionId(headers: ResponseHeaders, sentSessionId: string | undefined): void
  prepare(method: WireRequest["method"], own: HeaderMap, body: string | undefined, lastEventId?: string): WireRequest
}

/** Resumes in a row that are accepted and then drop at once with nothing new, before a reply counts as cut. */
const MAX_FUTILE_RESUMES = 3
/** A stream that lasted this long was working, though a gateway may have cut it for its age. */
const WORKING_STREAM = 1000
/** Resumes in a row that are refused with a status such as 400 or 404, which a balancer's wrong replica gives too. */
const MAX_UNCLEAR_REFUSALS = 3
const RESUME_DELAY = 50
const MAX_REFUSED_DELAY = 2000
const EMPTY_BODY = /^\s*(\[\s*\]\s*)?$/

const NOT_RESUMED: Fault = { _tag: "Cut", detail: "it could not be resumed" }
const NO_GET_STREAM: Fault = {
  _tag: "Malformed",
  detail: "it has no result, and the session has no GET stream on which one could follow (see the listen option)"
}
const IS_HTTP_SSE: Fault = {
  _tag: "Misdirected",
  detail: 'the server speaks HTTP+SSE. Use Endpoint.sse, or give Endpoint.http the option fallback: "sse"'
}

export class ReplyReader implements ResponseReader {
  private readonly channel: ReplyChannel
  private readonly outgoing: OutgoingRequest
  private exchange: Exchange | undefined
  private timer: Timer | undefined
  private lastEventId: string | undefined
  private serverDelay: number | undefined
  private isSettled = false
  private resuming = false
  /** Resumes since the last message. */
  private emptyResumes = 0
  private futileResumes = 0
  private streamedSince = Infinity
  /** The session id with which the POST was sent. */
  private readonly sentSessionId: string | undefined
  /** Resumes in a row that did not get a stream. */
  private refusedResumes = 0
  /** Whether the current exchange has got an event stream. */
  private isStream = false
  /** The POST's answer holds nothing: no message, and nothing that could be a broken one. */
  private isEmpty = true
  /** An event was no JSON-RPC message. `reply`: it named this request, so a resume would bring nothing more. */
  private unreadable: "other" | "reply" | undefined
  /** An error with no id on the POST's stream. It is the answer if no other follows. */
  private unaddressed: Fault | undefined

  constructor(channel: ReplyChannel, outgoing: OutgoingRequest) {
    this.channel = channel
    this.outgoing = outgoing
    this.sentSessionId = channel.sessionId
  }

  read(request: WireRequest): void {
    this.isStream = false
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
    this.refusedResumes = 0
    this.outgoing.setback = undefined
    if (this.resuming) this.streamedSince = this.channel.target.timers.now()
    // A response may replace the session id. Only that of `initialize`, when no revision is set yet, may give the first
    // one.
    else if (this.sentSessionId || !this.channel.revision) this.channel.takeSessionId(headers, this.sentSessionId)
  }

  onRetry(millis: number): void {
    this.serverDelay = millis
  }

  onEvent(event: EventSourceMessage): void {
    const id = eventIdOf(event) ?? this.lastEventId
    const messages = messagesOf(event)
    if (id !== this.lastEventId || messages.length > 0) this.futileResumes = 0
    this.lastEventId = id
    if (messages.length > 0) {
      this.emptyResumes = 0
      this.isEmpty = false
      this.take(messages)
    } else if (isMessageEvent(event)) {
      this.unreadable = event.data.includes(this.outgoing.id) ? "reply" : (this.unreadable ?? "other")
    } else if (event.event === "endpoint" && this.outgoing.isHandshake && this.channel.sessionId === undefined) {
      this.fail(IS_HTTP_SSE)
    }
  }

  onBody(text: string): void {
    this.isEmpty = text.length < 16 && EMPTY_BODY.test(text)
    this.take(parseMessages(text))
  }

  onDone(fault: Fault | undefined): void {
    const dropped = fault === undefined ? this.isStream : fault._tag === "Cut"
    const canResume = this.lastEventId !== undefined && !isModern(this.channel.revision) && this.unreadable !== "reply"
    if (this.isStream && this.channel.target.timers.now() - this.streamedSince >= WORKING_STREAM) this.futileResumes = 0
    // A server that sets a delay is polling on purpose: the limit on silence ends that.
    const patient = fault === undefined && this.serverDelay !== undefined
    if (this.unaddressed) this.fail(this.unaddressed)
    else if (this.resuming && fault && !this.isStream && this.mayResumeAfter(fault)) this.resumeAfterRefusal(fault)
    else if (dropped && canResume && (patient || this.futileResumes < MAX_FUTILE_RESUMES)) this.resumeAfterDrop()
    else if (this.unreadable && dropped) this.fail({ _tag: "Malformed", detail: "an event is not a JSON-RPC message" })
    else if (this.resuming && fault?._tag !== "Oversized") this.fail(NOT_RESUMED)
    else if (fault) this.fail(fault)
    else this.endWithoutResult()
  }

  /** The POST has ended cleanly. Some servers then send the result on the session's GET stream. */
  private endWithoutResult(): void {
    const { getStream } = this.channel
    const isAccepted = this.exchange?.status === 202
    const mayFollow = isAccepted || this.isEmpty || (this.isStream && getStream === "carries replies")
    if (mayFollow && getStream !== "none") {
      // An empty stream is also what a server leaves that has failed, or has closed the session.
      const isDoubtful = this.isStream && !isAccepted && getStream !== "carries replies"
      this.outgoing.setback = this.isStream ? ENDED_EARLY : undefined
      this.outgoing.awaitOnGetStream?.(isDoubtful)
    } else if (this.isStream) this.fail(ENDED_EARLY)
    else if (isAccepted) this.fail(NO_GET_STREAM)
    else this.fail({ _tag: "Malformed", detail: "the body is not a JSON-RPC response to this request" })
  }

  private take(messages: ReadonlyArray<Message>): void {
    for (const message of messages) {
      if (!isReply(message)) this.outgoing.onMessage(message)
      else if (idKey(message.id) === this.outgoing.id) this.settle(resultOf(message))
      else if (!this.channel.receiver.onReply?.(message)) this.takeStray(message)
      if (this.isSettled) return
    }
  }

  /**
   * An error whose id is that of no request in flight may still be about this one. In a resume it is about the GET, and
   * ignored.
   */
  private takeStray(reply: Reply): void {
    if (reply.kind !== "error" || this.resuming) return
    const fault: Fault = { _tag: "RpcError", error: reply.error }
    if (!this.isStream) this.fail(fault)
    else if (!reply.id) this.unaddressed = this.outgoing.setback = fault
  }

  private mayResumeAfter(refusal: Fault): boolean {
    if (isTransient(refusal)) return true
    // 405 says that the server resumes nothing.
    const isUnclear = refusal._tag === "HttpError" && refusal.status !== 405
    return isUnclear && this.refusedResumes + 1 < MAX_UNCLEAR_REFUSALS
  }

  private resumeAfterDrop(): void {
    this.futileResumes++
    this.resumeIn(RESUME_DELAY * Math.min(++this.emptyResumes, 20))
  }

  /** Retries a refused resume, since the server may still have the result. `requestTimeout` ends the retries. */
  private resumeAfterRefusal(fault: Fault): void {
    const { outgoing, channel } = this
    const asked = fault._tag === "HttpError" ? fault.retryAfter : undefined
    const retryAfter = parseRetryAfter(asked, channel.target.clock.currentTimeMillisUnsafe()) ?? 0
    outgoing.setback = NOT_RESUMED
    this.resumeIn(Math.max(backoff(++this.refusedResumes, MAX_REFUSED_DELAY), retryAfter))
    if (refusesCredentials(fault)) outgoing.renewHeaders?.(fault)
  }

  private resumeIn(millis: number): void {
    const { channel } = this
    this.resuming = true
    this.timer = channel.target.timers.after(Math.max(this.serverDelay ?? 0, millis), () =>
      this.read(channel.prepare("GET", this.outgoing.headers, undefined, this.lastEventId))
    )
  }

  private fail(fault: Fault): void {
    this.settle(Result.fail(fault))
  }

  private settle(outcome: RequestResult): void {
    this.isSettled = true
    if (this.isStream) this.exchange?.linger()
    else this.exchange?.abandon()
    this.outgoing.settle(outcome)
  }
}
