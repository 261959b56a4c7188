import { Record, Result } from "effect"
import { backoff } from "../../../core/internal/backoff.ts"
import type { Timer, Timers } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import { stringifyJson } from "../../../protocol/json.ts"
import type { Id, Inbound, Params } from "../../../protocol/messages.ts"
import { ASK, KEY } from "../../../protocol/replay.ts"
import {
  type Abandon,
  type Channel,
  ENDED_EARLY,
  type Fault,
  type HttpError,
  type OutgoingRequest,
  type RequestResult
} from "../../../transport/internal/channel.ts"
import { isTransient, parseRetryAfter, refusesCredentials } from "../../../transport/internal/faultTraits.ts"
import { doubtAfter, responseIn, unrunIn } from "./answers.ts"
import type { Keys } from "./keys.ts"

/** The request that the caller waits for. Its limit on silence, and the call's timeout, end the asking. */
interface AwaitedRequest extends OutgoingRequest {
  readonly wireId: Id
  renewHeaders(refusal: HttpError): void
  restartSilenceTimer(): void
}

export interface Keying {
  readonly key: string
  readonly keys: Keys | undefined
  /** The `_meta` that revision 2026-07-28 wants on every message. Absent before that revision. */
  readonly envelope: (() => Params) | undefined
}

const FIRST_DELAY = 10
const MAX_DELAY = 2000

/**
 * Stands between a keyed request and its channel. When the reply is lost it asks the host for the outcome, under the
 * request's own id, so the request stays in flight with its handlers and its progress. It never sends the request again.
 */
export class KeyedRequest implements OutgoingRequest {
  readonly id: string
  body: string
  private readonly awaited: AwaitedRequest
  private readonly keying: Keying
  private readonly channel: Channel
  private readonly timers: Timers
  /** What went wrong with the request itself. Set while asking, and the caller's failure if the outcome is unknown. */
  private doubt: Fault | undefined
  private messages = 0
  /** Asks since the last message. */
  private asks = 0
  private abandonExchange: Abandon | undefined
  private timer: Timer | undefined

  constructor(awaited: AwaitedRequest, keying: Keying, channel: Channel, timers: Timers) {
    this.id = awaited.id
    this.body = awaited.body
    this.awaited = awaited
    this.keying = keying
    this.channel = channel
    this.timers = timers
  }

  get headers(): HeaderMap {
    const { headers } = this.awaited
    if (!this.doubt || !this.keying.envelope) return headers
    return { ...Record.filter(headers, (_, name) => !/^mcp-(name$|param-)/i.test(name)), "mcp-method": ASK }
  }

  get sent(): boolean {
    return this.awaited.sent
  }

  /** An ask that was not sent says nothing about the request. */
  set sent(sent: boolean) {
    if (!this.doubt) this.awaited.sent = sent
  }

  start(): Abandon {
    this.abandonExchange = this.channel.request(this)
    return () => {
      this.timers.clear(this.timer)
      this.abandonExchange?.()
    }
  }

  /**
   * Asks for the outcome on a new connection, since a silent one may be dead. Gives false if nothing was sent, or it is
   * asking already.
   */
  askAfterSilence(millis: number): boolean {
    if (this.doubt || !this.sent) return false
    this.abandonExchange?.()
    this.doubt = this.awaited.setback = { _tag: "Silent", millis, sent: true }
    this.askIn(0)
    return true
  }

  onMessage(message: Inbound): void {
    this.messages++
    this.asks = 0
    this.awaited.onMessage(message)
  }

  /** A host never sends a result on the GET stream. */
  awaitOnGetStream(): void {
    this.settle(Result.fail(ENDED_EARLY))
  }

  settle(outcome: RequestResult): void {
    const { awaited, keying } = this
    const fault = Result.isFailure(outcome) ? outcome.failure : undefined
    const doubt = fault && doubtAfter(fault, keying.key)
    if (this.doubt) this.takeAnswer(outcome, this.doubt)
    else if (doubt) {
      this.doubt = awaited.setback = doubt
      awaited.restartSilenceTimer()
      this.askIn(0)
    } else {
      if (fault?._tag === "RpcError") keying.keys?.takeAdvertisement(fault.error.data)
      awaited.settle(outcome)
    }
  }

  /**
   * Takes the answer to an ask. A refused ask says nothing of the request, so the caller gets `doubt` in place of that
   * refusal.
   */
  private takeAnswer(answer: RequestResult, doubt: Fault): void {
    const { awaited, keying } = this
    const fault = Result.isFailure(answer) ? answer.failure : undefined
    if (!fault) {
      const result = Result.getOrUndefined(answer)
      keying.keys?.takeAdvertisement(result)
      awaited.settle(responseIn(result) ?? Result.fail(doubt))
    } else if (unrunIn(fault, keying.key) || fault._tag === "Oversized") awaited.settle(answer)
    else if (isTransient(fault) || fault._tag === "Malformed") this.askAgain(fault)
    else awaited.settle(Result.fail(doubt))
  }

  private askAgain(fault: Fault): void {
    // Only a number of seconds is honoured. For a date the backoff does.
    const retryAfter = fault._tag === "HttpError" ? parseRetryAfter(fault.retryAfter, Infinity) : undefined
    this.askIn(Math.max(backoff(this.asks, MAX_DELAY, FIRST_DELAY), retryAfter ?? 0))
    if (refusesCredentials(fault)) this.awaited.renewHeaders(fault)
  }

  private askIn(millis: number): void {
    const ask = (): void => {
      const { wireId: id } = this.awaited
      const _meta = { ...this.keying.envelope?.(), [KEY]: this.keying.key, progressToken: id }
      this.body = stringifyJson({ jsonrpc: "2.0", id, method: ASK, params: { after: this.messages, _meta } })
      this.asks++
      this.abandonExchange = this.channel.request(this)
    }
    if (millis > 0) this.timer = this.timers.after(millis, ask)
    else ask()
  }
}
