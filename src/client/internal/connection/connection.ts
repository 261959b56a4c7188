/** One session with the server: its state, the requests in flight on it, and what arrives unasked. */

import type { Implementation, Progress, ServerCapabilities } from "@modelcontextprotocol/client"
import { Effect, Fiber, Predicate, Result, type Scope } from "effect"
import type { CloseReason, Generation } from "../../../core/internal/lease/leases.ts"
import { Permits } from "../../../core/internal/limits/permits.ts"
import type { Timers } from "../../../core/internal/timers.ts"
import { stringifyJson } from "../../../protocol/json.ts"
import { type Id, type Inbound, idKey, type Params, type Reply } from "../../../protocol/messages.ts"
import { SUBSCRIPTION_ID_META_KEY } from "../../../protocol/metaKeys.ts"
import type { Mirrors } from "../../../protocol/modern.ts"
import { KEY } from "../../../protocol/replay.ts"
import { isModern } from "../../../protocol/revisions.ts"
import type { RequestError, SessionError, SessionTerminated } from "../../../transport/Failures.ts"
import {
  type Channel,
  type ChannelInput,
  type Fault,
  type HttpError,
  type OpenChannel,
  type Receiver,
  type RequestResult,
  resultOf
} from "../../../transport/internal/channel.ts"
import { brokenSession, type Circumstances, judge } from "../../../transport/internal/judge.ts"
import { secretsOf } from "../../../transport/internal/secrets.ts"
import type { Session } from "../../Session.ts"
import type { Send } from "../auth/credentials.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import { Keys, type Offer } from "../replay/keys.ts"
import type { RequestContext } from "./context.ts"
import { CutWatch, type Watched } from "./cutWatch.ts"
import { encodeRequest, envelopeOf } from "./encode.ts"
import { type HandlerFailure, runHandler } from "./handlers.ts"
import { HeaderRenewal } from "./headerRenewal.ts"
import type { PeerReceiver } from "./peer.ts"
import { PendingRequest, type RequestOwner } from "./pendingRequest.ts"
import { RequestIds } from "./requestIds.ts"
import { type Responder, ServerRequests } from "./serverRequests.ts"

/**
 * The state only moves down this list, and may skip any step. Only the methods of `Connection` change it.
 *
 * - `Opening`: the handshake or `onOpen` is running.
 * - `Open`: the pool hands it to callers.
 * - `Retired`: those who have borrowed it go on, and it closes when they have left.
 * - `Lost`: the server no longer knows it, or cuts every reply on it. Requests in flight may still be answered, but no
 *   call starts another.
 * - `Closed`: nothing is in flight, and no request can be sent.
 */
type State =
  | { readonly _tag: "Opening" | "Open"; readonly reason?: undefined; readonly loss?: undefined }
  | { readonly _tag: "Retired"; readonly reason: CloseReason; readonly loss?: undefined }
  | { readonly _tag: "Lost"; readonly reason: "lost"; readonly loss: SessionTerminated }
  | { readonly _tag: "Closed"; readonly reason: CloseReason; readonly loss: SessionTerminated | undefined }

export type Origin = "fresh" | "stored" | "attached"

/** What the handshake agreed. An attached session has had none, and knows nothing of this. */
export interface Handshake {
  readonly revision?: string | undefined
  readonly server?: Implementation | undefined
  readonly capabilities?: ServerCapabilities | undefined
  readonly instructions?: string | undefined
  /** Present if the server is a host with `replay`. */
  readonly replay?: Offer | undefined
  /** For a proxy's client: the result of its own `initialize`, as it came. It is not stored. */
  readonly answer?: Params | undefined
}

export interface Watcher {
  readonly onNotification?: (notification: Session.Notification) => void
  readonly onStateChange?: () => void
}

export interface ConnectionParts
  extends Basics<"settings" | "supervisor" | "timers" | "warn" | "hooks" | "credentials"> {
  /** Makes the `Session` that a handler is given. */
  readonly sessionForHook: (connection: Connection, context: RequestContext) => Session
  readonly onLost: (connection: Connection, loss: SessionTerminated, wasOpen: boolean) => void
  /** The first call has got a result, which shows that sessions with this key work. */
  readonly onProven: (key: string) => void
}

/** How long a notification or a response may take to deliver. */
const ONE_WAY_TIMEOUT = 5000

/** The server's requests on one session that may be answered at a time. */
const MAX_QUESTIONS = 256

export class Connection implements Receiver, RequestOwner, Responder, Watched {
  /** Its key and generation in the pool's map. */
  readonly slot: Generation<string>
  readonly origin: Origin
  /** Bounds the calls in flight on this session. */
  readonly permits: Permits
  readonly timers: Timers
  private readonly parts: ConnectionParts
  private readonly ids: RequestIds
  private readonly pending = new Map<unknown, PendingRequest>()
  /** Its fibers, each with whether `close` lets it finish. */
  private readonly fibers = new Map<Fiber.Fiber<unknown, unknown>, boolean>()
  private state: State = { _tag: "Opening" }
  private openChannel: Channel | undefined
  private env: ChannelInput["env"] | undefined
  private agreed: Handshake | undefined
  private offered: Keys | undefined
  private lastAccepted: ResolvedIdentity
  private results = 0
  private cutWatch: CutWatch | undefined
  private isBroken = false
  private mirrors: Mirrors | undefined
  private serverRequests: ServerRequests | undefined
  private watchers: Set<Watcher> | undefined
  private peerReceiver: PeerReceiver | undefined

  constructor(parts: ConnectionParts, slot: Generation<string>, origin: Origin, caller: ResolvedIdentity) {
    this.parts = parts
    this.slot = slot
    this.origin = origin
    this.lastAccepted = caller
    this.permits = new Permits(parts.settings.maxConcurrencyPerSession)
    this.timers = parts.timers
    this.ids = new RequestIds(parts.settings, origin !== "fresh")
  }

  /** Its transport, once `connect` has succeeded. */
  get channel(): Readonly<Channel> {
    return this.openChannel as Channel
  }

  get poolName(): string {
    return this.parts.settings.name
  }

  get handshake(): Handshake {
    return this.agreed ?? {}
  }

  /** Absent unless the handshake advertised replay. */
  get keys(): Keys | undefined {
    return this.offered
  }

  get silenceLimit(): number {
    return this.agreed ? this.parts.settings.requestTimeout : this.parts.settings.openTimeout
  }

  get isModern(): boolean {
    return isModern(this.channel.revision)
  }

  /** The endpoint's `listen` option. */
  get mayListen(): boolean {
    return this.parts.settings.connector.listen
  }

  get loss(): SessionTerminated | undefined {
    return this.state.loss
  }

  /** Whether it is lost, and the server has nothing of it left to end. */
  get isForgotten(): boolean {
    return this.loss !== undefined && !this.isBroken
  }

  /** Why it is closing or closed. Absent while it opens or is open. */
  get closeReason(): CloseReason | undefined {
    return this.state.reason
  }

  get isClosed(): boolean {
    return this.state._tag === "Closed"
  }

  /** How many results calls have got since it opened. */
  get resultCount(): number {
    return this.results
  }

  get inFlight(): ReadonlyArray<PendingRequest> {
    return [...this.pending.values()]
  }

  /** The context of a request that no call makes: the last caller whose headers the server accepted. */
  get backgroundContext(): RequestContext {
    return { caller: this.lastAccepted, headers: this.lastAccepted.headers }
  }

  /** Each call that a proxy passes on may have a question open. */
  get maxQuestions(): number {
    return MAX_QUESTIONS + (this.peerReceiver ? this.parts.settings.maxConcurrencyPerSession : 0)
  }

  get isUntried(): boolean {
    return this.origin === "stored" && this.results === 0
  }

  get ping(): Effect.Effect<unknown, Fault> {
    return this.sendInBackground((headers) =>
      this.requestRaw("ping", undefined, { caller: this.lastAccepted, headers })
    )
  }

  get isServerUp(): Effect.Effect<boolean> {
    const asked = this.sendInBackground((headers) => this.channel.isServerUp?.(headers) ?? Effect.succeed(true))
    return Effect.orElseSucceed(Effect.timeout(asked, ONE_WAY_TIMEOUT), () => false)
  }

  connect(open: OpenChannel, input: Omit<ChannelInput, "receiver">): Effect.Effect<void, Fault, Scope.Scope> {
    this.env = input.env
    return Effect.map(open({ ...input, receiver: this }), (channel) => {
      this.openChannel = channel
    })
  }

  /** During the handshake: the revision that further requests name. */
  proposeRevision(revision: string | undefined): void {
    if (this.openChannel) this.openChannel.revision = revision
  }

  /** During the handshake: goes on over another transport. */
  switchChannel(channel: Channel): void {
    this.openChannel = channel
  }

  /** During the handshake: drops the id that came with a refusal, since `initialize` must not carry one. */
  dropSessionId(): void {
    if (this.openChannel) this.openChannel.sessionId = undefined
  }

  agree(handshake: Handshake): void {
    this.proposeRevision(handshake.revision)
    this.agreed = handshake
    // Only Streamable HTTP can ask again: the other transports are gone with their connection.
    if (handshake.replay && this.openChannel?.terminate) {
      this.offered = new Keys(this.parts.supervisor.clock, handshake.replay)
    }
  }

  markOpen(): void {
    if (this.state._tag === "Opening") this.moveTo({ _tag: "Open" })
  }

  retire(reason: CloseReason): void {
    if (!this.state.reason) this.moveTo({ _tag: "Retired", reason })
  }

  /** Gives the loss that counts, which is the first. */
  markLost(loss: SessionTerminated): SessionTerminated {
    const before = this.state
    if (before._tag === "Lost" || before._tag === "Closed") return before.loss ?? loss
    this.moveTo({ _tag: "Lost", reason: "lost", loss }, () => this.parts.onLost(this, loss, before._tag !== "Opening"))
    // A lost session's GET stream is not opened again.
    for (const request of this.inFlight) if (request.onGetStream) request.giveUp()
    return loss
  }

  /** Marks it lost though the server still knows it, so it is still to be ended there. */
  markBroken(): void {
    if (this.loss || this.isClosed) return
    this.isBroken = true
    this.markLost(brokenSession(this.poolName))
  }

  /** Fails what is in flight and stops its fibers. The result waits for cancellations to be delivered. */
  close(reason: CloseReason): Effect.Effect<void> {
    this.moveTo({ _tag: "Closed", reason: this.state.reason ?? reason, loss: this.state.loss })
    for (const request of this.inFlight) request.cancel(this.closedFault(request.sent))
    for (const [fiber, mayFinish] of [...this.fibers]) if (!mayFinish) fiber.interruptUnsafe()
    return Effect.asVoid(Fiber.awaitAll([...this.fibers.keys()]))
  }

  closedFault(sent: boolean): Fault {
    return { _tag: "Closed", sent, shutdown: this.state.reason === "shutdown" }
  }

  /** Adds a watcher, and gives the function that removes it. Watching does not keep the session from eviction. */
  watch(watcher: Watcher): () => void {
    this.watchers ??= new Set()
    this.watchers.add(watcher)
    return () => this.watchers?.delete(watcher)
  }

  /** From now on the server's questions go to `receiver` and to no handler. It gets the notifications too. */
  relayTo(receiver: PeerReceiver): void {
    this.peerReceiver = receiver
  }

  /** Waits until a change of state has made `isReached` true. */
  until(isReached: () => boolean): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const check = (): void => {
        if (!isReached()) return
        stop()
        resume(Effect.void)
      }
      const stop = this.watch({ onStateChange: check })
      check()
      return Effect.sync(stop)
    })
  }

  prepare(
    method: string,
    params: Params | undefined,
    context: RequestContext,
    id: Id = this.ids.next()
  ): Result.Result<PendingRequest, RequestError> {
    const modern = this.isModern ? { mirrors: this.mirrors } : undefined
    const encoded = encodeRequest(this.parts.settings, id, method, params, context, modern)
    return Result.map(encoded, (request) => new PendingRequest(this, request, context))
  }

  /** `prepare`, for a request that the host is to run at most once. */
  prepareKeyed(
    method: string,
    params: Params | undefined,
    context: RequestContext,
    key: string
  ): Result.Result<PendingRequest, RequestError> {
    const { settings } = this.parts
    const modern = this.isModern ? { mirrors: this.mirrors } : undefined
    const keyed = { ...params, _meta: { ...(params?._meta as Params | undefined), [KEY]: key } }
    const keying = { key, keys: this.keys, envelope: modern && (() => envelopeOf(settings, context)) }
    const encoded = encodeRequest(settings, this.ids.next(), method, keyed, context, modern)
    return Result.map(encoded, (request) => new PendingRequest(this, request, context, keying))
  }

  /** Sends a request and waits for its result. Interruption cancels it on the server. */
  send(request: PendingRequest): Effect.Effect<unknown, Fault> {
    return Effect.callback((resume) => {
      if (this.isClosed) return resume(Effect.fail(this.closedFault(false)))
      this.pending.set(request.id, request)
      request.start(this.channel, resume)
      return Effect.sync(() => request.cancel())
    })
  }

  /** `prepare` and `send`, for one of the pool's own requests. */
  requestRaw(
    method: string,
    params: Params | undefined,
    context: RequestContext,
    id?: Id
  ): Effect.Effect<unknown, Fault> {
    return Effect.suspend(() => {
      const request = this.prepare(method, params, context, id)
      const limit = this.parts.settings.maxMessageSize
      return Result.isSuccess(request) ? this.send(request.success) : Effect.fail<Fault>({ _tag: "Oversized", limit })
    })
  }

  /** Sends a notification or a response, for a call if `context` is given. A failure is ignored. */
  sendOneWay(message: object, context: RequestContext | undefined): Effect.Effect<void> {
    const body = stringifyJson({ jsonrpc: "2.0", ...message })
    const send: Send<void> = (headers) => this.channel.send(body, { ...context?.headers, ...headers })
    const inBackground = this.sendInBackground(send)
    const caller = context && { ...context.caller, headers: context.headers }
    const judgeIfOpen = (fault: Fault): SessionError | undefined =>
      context && !this.isClosed ? judge(fault, this.circumstances(context)).error : undefined
    const sent = caller ? this.parts.credentials.sendForCall(caller, send, judgeIfOpen, inBackground) : inBackground
    return Effect.ignore(Effect.timeout(sent, ONE_WAY_TIMEOUT))
  }

  sendInBackground<A>(send: Send<A>): Effect.Effect<A, Fault> {
    return Effect.suspend(() => this.parts.credentials.sendInBackground(this.lastAccepted, send))
  }

  /** The server has given this caller a result, so it accepts the caller's headers. */
  noteResult(caller: ResolvedIdentity): void {
    this.lastAccepted = caller
    if (this.state._tag !== "Opening" && this.results++ === 0) this.parts.onProven(caller.key)
    if (this.origin !== "fresh") this.tryTextId()
  }

  /** From now on, calls of these tools carry these arguments in headers too. */
  useMirrors(mirrors: Mirrors): void {
    this.mirrors = mirrors
  }

  /** Runs the handler for one of the server's questions. */
  answer(method: string, params: Params | undefined, context: RequestContext): Effect.Effect<Params, HandlerFailure> {
    const relayed = this.peerReceiver?.answer(method, params, context.peer)
    if (relayed) return Effect.mapError(relayed, (error) => ({ error, isRelayed: true }))
    const { settings, hooks, sessionForHook } = this.parts
    const input = { params: params ?? {}, identity: context.caller.identity, session: sessionForHook(this, context) }
    return hooks.provide(runHandler(method, input, context.handlers, settings.handlers))
  }

  /** Starts work that ends when the session closes. */
  fork<A, E>(task: string, effect: Effect.Effect<A, E>): Fiber.Fiber<A, E> {
    return this.own(this.parts.supervisor.fork(task, this.isClosed ? Effect.interrupt : effect), false)
  }

  /** `fork`, for a loop that restarts after a defect. */
  loop(task: string, effect: Effect.Effect<void>): Fiber.Fiber<void> {
    return this.own(this.parts.supervisor.loop(task, this.isClosed ? Effect.interrupt : effect), false)
  }

  circumstances({ headers, peer }: RequestContext, hasBegun = false): Circumstances {
    const { settings, supervisor } = this.parts
    // A child may exit before its channel is in place.
    const { sessionId, cookies = [] } = this.openChannel ?? {}
    // An affinity cookie may be no more than the session id.
    const ofCookies = cookies.map(({ value }) => value).filter((value) => value !== sessionId)
    // A proxy's client is to get the server's errors as they came, with the folders and links in them.
    const { secrets, likelySecrets = secrets } = settings.connector
    const given = [...Object.values(this.env ?? {}), ...secretsOf(headers), ...(peer ? likelySecrets : secrets)]
    const credentials = [...ofCookies, ...given]
    return {
      name: settings.name,
      opening: this.agreed === undefined,
      hasSession: sessionId !== undefined,
      hasBegun,
      secrets: [sessionId, ...credentials],
      credentials,
      now: supervisor.clock.currentTimeMillisUnsafe()
    }
  }

  onMessage(message: Inbound, about?: PendingRequest): void {
    if (this.isClosed) return
    const { method, params } = message
    if (message.kind === "request") {
      this.serverRequests ??= new ServerRequests(this, this.parts)
      this.serverRequests.start(message, about)
    } else if (method === "notifications/progress") {
      const { progressToken, ...progress } = params ?? {}
      const request = this.pending.get(idKey(progressToken))
      if (!request && params) this.peerReceiver?.onLateProgress(params)
      request?.onProgress()
      request?.context.peer?.onProgress(progress)
      if (Predicate.isNumber(progress.progress)) request?.context.onProgress?.(progress as Progress)
    } else if (method === "notifications/cancelled") {
      this.serverRequests?.stop(params?.requestId)
      const request = this.pending.get(idKey(params?.requestId))
      if (request?.method === "subscriptions/listen") request.cancel({ _tag: "Cut", detail: "the server ended it" })
    } else if (method === "notifications/subscriptions/acknowledged") {
      const id = (params?._meta as Params | undefined)?.[SUBSCRIPTION_ID_META_KEY]
      const subscription = about ?? this.pending.get(idKey(id))
      subscription?.context.onAcknowledged?.(params)
    } else {
      for (const watcher of this.watchers ?? []) watcher.onNotification?.({ method, params })
      this.peerReceiver?.onNotification({ method, params }, about?.context.peer)
    }
  }

  onReply(reply: Reply): boolean {
    const request = this.pending.get(idKey(reply.id))
    request?.settleFromOutside(resultOf(reply))
    return request !== undefined
  }

  onEnd(fault: Fault): void {
    const { error } = judge(fault, { ...this.circumstances(this.backgroundContext), opening: false })
    if (error._tag === "SessionTerminated") this.markLost(error)
  }

  isAnsweringFor(request: PendingRequest): boolean {
    return this.serverRequests?.mayDelay(request) ?? false
  }

  onAwaitingGetStream(request: PendingRequest): void {
    if (this.loss) request.giveUp()
    else if (request.onGetStream === "doubtful") this.watchCuts()?.onEmptyStream(request)
  }

  renewHeaders(request: PendingRequest, refusal: HttpError): void {
    const { error } = judge(refusal, this.circumstances(request.context))
    request.renewal ??= new HeaderRenewal(request, request.context.caller)
    this.fork("refresh", request.renewal.renew(this.parts.credentials, error, this.timers.now()))
  }

  onRequestEnd(request: PendingRequest, result: RequestResult | undefined): void {
    this.pending.delete(request.id)
    this.serverRequests?.stopAllFor(request)
    if (!result) {
      if (request.sent) this.cancelOnServer(request)
    } else if (Result.isSuccess(result) || result.failure._tag === "RpcError") this.cutWatch?.onReply()
    else if (result.failure._tag === "Cut") this.watchCuts()?.onCut()
  }

  private tryTextId(): void {
    const trial = this.ids.takeTrial(this.timers, (id) =>
      this.requestRaw("ping", undefined, this.backgroundContext, id)
    )
    if (trial) this.fork("ping", trial)
  }

  /** Nothing, unless there is a session on the server that could be replaced. */
  private watchCuts(): CutWatch | undefined {
    if (!this.agreed || this.loss || this.channel.sessionId === undefined) return undefined
    this.cutWatch ??= new CutWatch(this)
    return this.cutWatch
  }

  /**
   * A handshake cannot be cancelled. Over HTTP in revision 2026-07-28, closing the stream was the cancellation. A keyed
   * request outlives its stream, and its key needs no session.
   */
  private cancelOnServer({ wireId, method, context, keying }: PendingRequest): void {
    const { settings, supervisor } = this.parts
    const isNeedless = this.loss || (this.isModern && settings.connector.kind === "http")
    if (method === "initialize" || (isNeedless && !keying)) return
    const envelope = this.isModern ? envelopeOf(settings, context) : undefined
    const _meta = keying ? { ...envelope, [KEY]: keying.key } : envelope
    const said = context.peer?.cancellation ?? { reason: "The caller stopped waiting" }
    const params = { ...said, requestId: wireId, ...(_meta && { _meta }) }
    this.own(supervisor.fork("cancel", this.sendOneWay({ method: "notifications/cancelled", params }, context)), true)
  }

  private own<A, E>(fiber: Fiber.Fiber<A, E>, mayFinish: boolean): Fiber.Fiber<A, E> {
    this.fibers.set(fiber, mayFinish)
    fiber.addObserver(() => this.fibers.delete(fiber))
    return fiber
  }

  /** `tellPool` runs before the watchers, since one of them may ask the pool for a session at once. */
  private moveTo(state: State, tellPool?: () => void): void {
    this.state = state
    tellPool?.()
    for (const watcher of [...(this.watchers ?? [])]) watcher.onStateChange?.()
  }
}
