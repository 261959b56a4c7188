import { Effect, Result } from "effect"
import type { Timer, Timers } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Inbound } from "../../../protocol/messages.ts"
import type { Abandon, Channel, Fault, OutgoingRequest, RequestResult } from "../../../transport/internal/channel.ts"
import type { RequestContext } from "./context.ts"
import type { EncodedRequest } from "./encode.ts"

/** What a request needs of the connection that sends it. */
export interface RequestOwner {
  readonly timers: Timers
  /** `openTimeout` during the handshake, and `requestTimeout` after it. */
  readonly silenceLimit: number
  /** A message has come as part of the answer to `request`. */
  onMessage(message: Inbound, request: PendingRequest): void
  /** Whether the server may be waiting for one of our handlers before it answers. */
  isAnsweringFor(request: PendingRequest): boolean
  onRequestEnd(request: PendingRequest, wasCancelled: boolean): void
}

type Resume = (result: Effect.Effect<unknown, Fault>) => void

/** One request, with its limit on silence and its cancellation. Once started, it ends exactly once. */
export class PendingRequest implements OutgoingRequest {
  readonly id: string
  readonly method: string
  readonly body: string
  readonly headers: HeaderMap
  readonly context: RequestContext
  sent = false
  private isHeardOf = false
  private readonly owner: RequestOwner
  private resume: Resume | undefined
  private abandon: Abandon | undefined
  private timer: Timer | undefined

  constructor(owner: RequestOwner, { id, method, body, headers }: EncodedRequest, context: RequestContext) {
    this.owner = owner
    this.id = id
    this.method = method
    this.body = body
    this.headers = headers
    this.context = context
  }

  /** Whether the server has reported progress on it or asked a question about it. */
  get hasBegun(): boolean {
    return this.isHeardOf
  }

  start(channel: Channel, resume: Resume): void {
    this.resume = resume
    // A subscription is silent by nature.
    if (this.method !== "subscriptions/listen") this.limitSilence()
    this.abandon = channel.request(this)
  }

  restartSilenceTimer(): void {
    this.owner.timers.postpone(this.timer, this.owner.silenceLimit)
  }

  onProgress(): void {
    this.isHeardOf = true
    this.restartSilenceTimer()
  }

  onMessage(message: Inbound): void {
    this.isHeardOf = true
    this.owner.onMessage(message, this)
  }

  settle(result: RequestResult): void {
    this.end(false)?.(Result.isSuccess(result) ? Effect.succeed(result.success) : Effect.fail(result.failure))
  }

  /** Stops waiting for the answer. With a fault, the caller gets that. */
  cancel(fault?: Fault): void {
    const resume = this.end(true)
    if (fault) resume?.(Effect.fail(fault))
  }

  private limitSilence(): void {
    const { timers, silenceLimit } = this.owner
    this.timer = timers.after(silenceLimit, () => {
      if (this.owner.isAnsweringFor(this)) this.limitSilence()
      else this.cancel({ _tag: "Silent", millis: silenceLimit, sent: this.sent })
    })
  }

  private end(isCancelled: boolean): Resume | undefined {
    const { resume } = this
    if (!resume) return undefined
    this.resume = undefined
    this.owner.timers.clear(this.timer)
    if (isCancelled) this.abandon?.()
    this.owner.onRequestEnd(this, isCancelled)
    return resume
  }
}
