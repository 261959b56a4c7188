import type { Progress } from "@modelcontextprotocol/client"
import { Effect, Predicate, Result } from "effect"
import type { Timers } from "../../../core/internal/timers.ts"
import { type Inbound, idKey, type Params, type Reply } from "../../../protocol/messages.ts"
import { SUBSCRIPTION_ID_META_KEY } from "../../../protocol/metaKeys.ts"
import { KEY } from "../../../protocol/replay.ts"
import type { SessionTerminated } from "../../../transport/Failures.ts"
import {
  type Fault,
  type HttpError,
  type Receiver,
  type RequestResult,
  resultOf
} from "../../../transport/internal/channel.ts"
import { judge } from "../../../transport/internal/judge.ts"
import type { Circumstances } from "../../../transport/internal/wording.ts"
import type { Session } from "../../Session.ts"
import type { Basics } from "../basics.ts"
import type { RequestContext } from "./context.ts"
import { CutWatch, type Probed } from "./cutWatch.ts"
import { envelopeOf } from "./encode.ts"
import { HeaderRenewal } from "./headerRenewal.ts"
import type { Peer } from "./peer.ts"
import type { PendingRequest, RequestOwner } from "./pendingRequest.ts"
import { type Responder, ServerRequests } from "./serverRequests.ts"

/** What the requests in flight need of their connection. They cannot change its state, other than by reporting a loss. */
export interface Carrier extends Responder, Probed {
  readonly isModern: boolean
  readonly isClosed: boolean
  readonly isAgreed: boolean
  readonly silenceLimit: number
  readonly loss: SessionTerminated | undefined
  fork: Responder["fork"]
  forkToFinish(task: string, effect: Effect.Effect<void>): void
  markLost(loss: SessionTerminated): unknown
  closedFault(sent: boolean): Fault
  circumstances(context: RequestContext): Circumstances
  /** Takes a notification that is not about the course of a request. */
  onNotification(notification: Session.Notification, about: Peer | undefined): void
  onLateProgress(params: Params): void
}

type Parts = Basics<"settings" | "timers" | "warn" | "credentials">

/**
 * The requests in flight on one session, in both directions. It takes all that the transport receives, and gives each
 * message to the request that it is about. A request is in `pending` from `send` until `onRequestEnd`.
 */
export class RequestsInFlight implements Receiver, RequestOwner {
  readonly timers: Timers
  private readonly connection: Carrier
  private readonly parts: Parts
  /** Our requests, by `idKey`. */
  private readonly pending = new Map<unknown, PendingRequest>()
  /** Made on first use, like `cutWatch`, since most sessions need neither. */
  private serverRequests: ServerRequests | undefined
  private cutWatch: CutWatch | undefined

  constructor(connection: Carrier, parts: Parts) {
    this.connection = connection
    this.parts = parts
    this.timers = parts.timers
  }

  get all(): ReadonlyArray<PendingRequest> {
    return [...this.pending.values()]
  }

  get silenceLimit(): number {
    return this.connection.silenceLimit
  }

  send(request: PendingRequest): Effect.Effect<unknown, Fault> {
    const { connection } = this
    return Effect.callback((resume) => {
      if (connection.isClosed) return resume(Effect.fail(connection.closedFault(false)))
      this.pending.set(request.id, request)
      request.start(connection.channel, resume)
      return Effect.sync(() => request.cancel())
    })
  }

  onMessage(message: Inbound, about?: PendingRequest): void {
    if (this.connection.isClosed) return
    const { method, params } = message
    if (message.kind === "request") {
      this.serverRequests ??= new ServerRequests(this.connection, this.parts)
      this.serverRequests.start(message, about)
    } else if (method === "notifications/progress") this.onProgress(params)
    else if (method === "notifications/cancelled") this.onCancelled(params?.requestId)
    else if (method === "notifications/subscriptions/acknowledged") this.onAcknowledged(params, about)
    else this.connection.onNotification({ method, params }, about?.context.peer)
  }

  onReply(reply: Reply): boolean {
    const request = this.pending.get(idKey(reply.id))
    request?.settleFromOutside(resultOf(reply))
    return request !== undefined
  }

  onEnd(fault: Fault): void {
    const { connection } = this
    const { error } = judge(fault, { ...connection.circumstances(connection.backgroundContext), opening: false })
    if (error._tag === "SessionTerminated") connection.markLost(error)
  }

  isAnsweringFor(request: PendingRequest): boolean {
    return this.serverRequests?.mayDelay(request) ?? false
  }

  onAwaitingGetStream(request: PendingRequest): void {
    if (this.connection.loss) request.giveUp()
    else if (request.onGetStream === "doubtful") this.watchCuts()?.onEmptyStream(request)
  }

  renewHeaders(request: PendingRequest, refusal: HttpError): void {
    const { error } = judge(refusal, this.connection.circumstances(request.context))
    request.renewal ??= new HeaderRenewal(request, request.context.caller)
    this.connection.fork("refresh", request.renewal.renew(this.parts.credentials, error, this.timers.now()))
  }

  onRequestEnd(request: PendingRequest, result: RequestResult | undefined): void {
    this.pending.delete(request.id)
    this.serverRequests?.stopAllFor(request)
    if (!result) {
      if (request.sent) this.cancelOnServer(request)
    } else if (Result.isSuccess(result) || result.failure._tag === "RpcError") this.cutWatch?.onReply()
    else if (result.failure._tag === "Cut") this.watchCuts()?.onCut()
  }

  private onProgress(params: Params | undefined): void {
    const { progressToken, ...progress } = params ?? {}
    const request = this.pending.get(idKey(progressToken))
    if (!request && params) this.connection.onLateProgress(params)
    request?.onProgress()
    request?.context.peer?.onProgress(progress)
    if (Predicate.isNumber(progress.progress)) request?.context.onProgress?.(progress as Progress)
  }

  /** The server withdraws one of its own requests, or ends a subscription of ours. */
  private onCancelled(id: unknown): void {
    this.serverRequests?.stop(id)
    const request = this.pending.get(idKey(id))
    if (request?.method === "subscriptions/listen") request.cancel({ _tag: "Cut", detail: "the server ended it" })
  }

  private onAcknowledged(params: Params | undefined, about: PendingRequest | undefined): void {
    const id = (params?._meta as Params | undefined)?.[SUBSCRIPTION_ID_META_KEY]
    const subscription = about ?? this.pending.get(idKey(id))
    subscription?.context.onAcknowledged?.(params)
  }

  /** Cuts are watched only while the server keeps a session for us, since the one cure is to replace that session. */
  private watchCuts(): CutWatch | undefined {
    const { connection } = this
    if (!connection.isAgreed || connection.loss || connection.channel.sessionId === undefined) return undefined
    this.cutWatch ??= new CutWatch(connection)
    return this.cutWatch
  }

  /**
   * Sends `notifications/cancelled`, except for a handshake, on a lost session, and over HTTP in revision 2026-07-28,
   * where closing the stream has cancelled the request. A keyed request outlives both its stream and its session, so it
   * is always cancelled.
   */
  private cancelOnServer({ wireId, method, context, keying }: PendingRequest): void {
    const { connection } = this
    const { settings } = this.parts
    const isNeedless = connection.loss || (connection.isModern && settings.connector.kind === "http")
    if (method === "initialize" || (isNeedless && !keying)) return
    const envelope = connection.isModern ? envelopeOf(settings, context) : undefined
    const _meta = keying ? { ...envelope, [KEY]: keying.key } : envelope
    const said = context.peer?.cancellation ?? { reason: "The caller stopped waiting" }
    const params = { ...said, requestId: wireId, ...(_meta && { _meta }) }
    connection.forkToFinish("cancel", connection.sendOneWay({ method: "notifications/cancelled", params }, context))
  }
}
