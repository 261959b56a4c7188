import { Effect, Result } from "effect"
import type { Timer, Timers } from "../../../core/internal/timers.ts"
import type { HeaderMap } from "../../../protocol/headers.ts"
import type { Id, Inbound } from "../../../protocol/messages.ts"
import type {
  Abandon,
  Channel,
  Fault,
  HttpError,
  OutgoingRequest,
  RequestResult
} from "../../../transport/internal/channel.ts"
import { KeyedRequest, type Keying } from "../replay/keyedRequest.ts"
import type { RequestContext } from "./context.ts"
import type { EncodedRequest } from "./encode.ts"
import type { HeaderRenewal } from "./headerRenewal.ts"

/** What a request needs of the connection that sends it. */
export interface RequestOwner {
  readonly timers: Timers
  /** `openTimeout` during the handshake, and `requestTimeout` after it. */
  readonly silenceLimit: number
  /** A message has come as part of the answer to `request`. */
  onMessage(message: Inbound, request: PendingRequest): void
  /** Whether the server may be waiting for one of our handlers before it answers. */
  isAnsweringFor(request: PendingRequest): boolean
  /** The request's POST has ended with no result, and it waits on the GET stream. */
  onAwaitingGetStream(request: PendingRequest): void
  renewHeaders(request: PendingRequest, refusal: HttpError): void
  /** `result` is absent if the request was cancelled. */
  onRequestEnd(request: PendingRequest, result: RequestResult | undefined): void
}

/** How long a keyed request that has been silent waits for its outcome on another connection. */
const LAST_ASK_WAIT = 2000

type Resume = (result: Effect.Effect<unknown, Fault>) => void

/** One request, with its limit on silence and its cancellation. Once started, it ends exactly once. */
export class PendingRequest implements OutgoingRequest {
  readonly id: string
  /** Its id as it was sent. */
  readonly wireId: Id
  readonly method: string
  readonly body: string
  readonly context: RequestContext
  /** Set if the request has a replay key: the host runs it at most once, and can be asked for its outcome. */
  readonly keying: Keying | undefined
  headers: HeaderMap
  sent = false
  setback: Fault | undefined
  /** Set once only the GET stream can bring its result. `doubtful`: its own stream was empty, so the server may have failed. */
  onGetStream: "expected" | "doubtful" | undefined
  renewal: HeaderRenewal | undefined
  private isHeardOf = false
  private readonly owner: RequestOwner
  private resume: Resume | undefined
  private keyed: KeyedRequest | undefined
  private abandon: Abandon | undefined
  private timer: Timer | undefined
  private waitTimer: Timer | undefined

  constructor(
    owner: RequestOwner,
    { id, method, body, headers }: EncodedRequest,
    context: RequestContext,
    keying?: Keying
  ) {
    this.owner = owner
    this.id = String(id)
    this.wireId = id
    this.method = method
    this.body = body
    this.headers = headers
    this.context = context
    this.keying = keying
  }

  /** Whether the server has reported progress on it or asked a question about it. */
  get hasBegun(): boolean {
    return this.isHeardOf
  }

  get isHandshake(): boolean {
    return this.method === "initialize" || this.method === "server/discover"
  }

  start(channel: Channel, resume: Resume): void {
    this.resume = resume
    // A subscription is silent by nature, and so is a proxy's client's wait for a task. The pool's own wait polls.
    const isSilent = this.method === "subscriptions/listen" || (this.method === "tasks/result" && this.context.peer)
    if (!isSilent) this.limitSilence()
    const { keying, owner } = this
    this.keyed = keying && new KeyedRequest(this, keying, channel, owner.timers)
    this.abandon = this.keyed ? this.keyed.start() : channel.request(this)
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
    // A proxy asks for no progress of its own accord, so a log line must do as a sign of life.
    if (this.context.peer) this.restartSilenceTimer()
    this.owner.onMessage(message, this)
  }

  awaitOnGetStream(isDoubtful: boolean): void {
    this.onGetStream = isDoubtful ? "doubtful" : "expected"
    if (this.resume) this.owner.onAwaitingGetStream(this)
  }

  renewHeaders(refusal: HttpError): void {
    this.owner.renewHeaders(this, refusal)
  }

  /** Runs `check` after `millis`, unless the request has ended by then. */
  whileWaiting(millis: number, check: () => void): void {
    this.waitTimer = this.owner.timers.after(millis, check)
  }

  settle(result: RequestResult): void {
    this.end(result, false)?.(Effect.fromResult(result))
  }

  /** `settle`, with an outcome that the request's own transport has not seen. */
  settleFromOutside(result: RequestResult): void {
    this.end(result, true)?.(Effect.fromResult(result))
  }

  /** Stops waiting on the GET stream. The server is not told to cancel, as with any cut. */
  giveUp(): void {
    this.settleFromOutside(Result.fail(this.setback ?? { _tag: "Cut", detail: "the session ended before the result" }))
  }

  /** Stops waiting for the answer. With a fault, the caller gets that. */
  cancel(fault?: Fault): void {
    const resume = this.end(undefined, true)
    if (fault) resume?.(Effect.fail(fault))
  }

  private limitSilence(atMost = Infinity): void {
    const { timers, silenceLimit } = this.owner
    this.timer = timers.after(Math.min(silenceLimit, atMost), () => {
      if (this.owner.isAnsweringFor(this)) this.limitSilence()
      else if (this.keyed?.askAfterSilence(silenceLimit)) this.limitSilence(LAST_ASK_WAIT)
      else this.cancel(this.setback ?? { _tag: "Silent", millis: silenceLimit, sent: this.sent })
    })
  }

  private end(result: RequestResult | undefined, isTransportWaiting: boolean): Resume | undefined {
    const { resume } = this
    if (!resume) return undefined
    this.resume = undefined
    this.owner.timers.clear(this.timer)
    this.owner.timers.clear(this.waitTimer)
    if (isTransportWaiting) this.abandon?.()
    this.owner.onRequestEnd(this, result)
    return resume
  }
}
