/** One session with the server: its state, and all that sends on it. What it receives goes to `RequestsInFlight`. */

import { Effect, Fiber, Result, type Scope } from "effect"
import type { CloseReason, Generation } from "../../../core/internal/lease/leases.ts"
import { Permits } from "../../../core/internal/limits/permits.ts"
import type { Timers } from "../../../core/internal/timers.ts"
import { stringifyJson } from "../../../protocol/json.ts"
import type { Id, Params } from "../../../protocol/messages.ts"
import type { Mirrors } from "../../../protocol/modern.ts"
import { KEY } from "../../../protocol/replay.ts"
import { isModern } from "../../../protocol/revisions.ts"
import type { RequestError, SessionError, SessionTerminated } from "../../../transport/Failures.ts"
import type { Channel, ChannelInput, Fault, OpenChannel } from "../../../transport/internal/channel.ts"
import { judge } from "../../../transport/internal/judge.ts"
import { secretsOf } from "../../../transport/internal/secrets.ts"
import { brokenSession, type Circumstances } from "../../../transport/internal/wording.ts"
import type { Session } from "../../Session.ts"
import type { SendWithHeaders } from "../auth/credentials.ts"
import type { ResolvedIdentity } from "../auth/identity.ts"
import type { Basics } from "../basics.ts"
import { Keys } from "../replay/keys.ts"
import type { RequestContext } from "./context.ts"
import { encodeRequest, envelopeOf } from "./encode.ts"
import { type HandlerFailure, runHandler } from "./handlers.ts"
import type { Handshake } from "./handshakeAnswers.ts"
import type { Peer, PeerReceiver } from "./peer.ts"
import { PendingRequest } from "./pendingRequest.ts"
import { RequestIds } from "./requestIds.ts"
import { type Carrier, RequestsInFlight } from "./requestsInFlight.ts"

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
  | { readonly _tag: "Lost"; readonly reason: "lost"; readonly loss: Loss }
  | { readonly _tag: "Closed"; readonly reason: CloseReason; readonly loss: Loss | undefined }

interface Loss {
  readonly error: SessionTerminated
  /** False if the server still knows the session, which must then be ended there. */
  readonly isForgotten: boolean
}

type Origin = "fresh" | "stored" | "attached"

interface Watcher {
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

export class Connection implements Carrier {
  /** Its key and generation in the pool's map. */
  readonly slot: Generation<string>
  readonly origin: Origin
  /** Bounds the calls in flight on this session. */
  readonly permits: Permits
  readonly timers: Timers
  private readonly parts: ConnectionParts
  private readonly ids: RequestIds
  private readonly requests: RequestsInFlight
  /** Its fibers, each with whether `close` lets it finish. */
  private readonly fibers = new Map<Fiber.Fiber<unknown, unknown>, boolean>()
  private state: State = { _tag: "Opening" }
  private openChannel: Channel | undefined
  private env: ChannelInput["env"] | undefined
  private agreed: Handshake | undefined
  private replayKeys: Keys | undefined
  private lastAccepted: ResolvedIdentity
  private results = 0
  private mirrors: Mirrors | undefined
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
    this.requests = new RequestsInFlight(this, parts)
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

  /** Whether the handshake is over. `onOpen` may still be running. */
  get isAgreed(): boolean {
    return this.agreed !== undefined
  }

  /** Absent unless the handshake advertised replay. */
  get keys(): Keys | undefined {
    return this.replayKeys
  }

  get silenceLimit(): number {
    return this.isAgreed ? this.parts.settings.requestTimeout : this.parts.settings.openTimeout
  }

  get isModern(): boolean {
    return isModern(this.channel.revision)
  }

  /** The endpoint's `listen` option. */
  get mayListen(): boolean {
    return this.parts.settings.connector.listen
  }

  get loss(): SessionTerminated | undefined {
    return this.state.loss?.error
  }

  /** Whether it is lost, and the server has nothing of it left to end. */
  get isForgotten(): boolean {
    return this.state.loss?.isForgotten ?? false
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
    return this.requests.all
  }

  /** The context of a request that no call makes: the last caller whose headers the server accepted. */
  get backgroundContext(): RequestContext {
    return { caller: this.lastAccepted, headers: this.lastAccepted.headers }
  }

  /** Behind a proxy the limit is higher, since each call in flight may have a question open with its own client. */
  get maxQuestions(): number {
    return MAX_QUESTIONS + (this.peerReceiver ? this.parts.settings.maxConcurrencyPerSession : 0)
  }

  get isUntried(): boolean {
    return this.origin === "stored" && this.results === 0
  }

  connect(open: OpenChannel, input: Omit<ChannelInput, "receiver">): Effect.Effect<void, Fault, Scope.Scope> {
    this.env = input.env
    return Effect.map(open({ ...input, receiver: this.requests }), (channel) => {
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
      this.replayKeys = new Keys(this.parts.supervisor.clock, handshake.replay)
    }
  }

  markOpen(): void {
    if (this.state._tag === "Opening") this.moveTo({ _tag: "Open" })
  }

  retire(reason: CloseReason): void {
    if (!this.state.reason) this.moveTo({ _tag: "Retired", reason })
  }

  /** Only the first loss is recorded. It is returned, so that all callers report the same one. */
  markLost(error: SessionTerminated, isForgotten = true): SessionTerminated {
    const before = this.state
    if (before._tag === "Lost" || before._tag === "Closed") return before.loss?.error ?? error
    const tellPool = (): void => this.parts.onLost(this, error, before._tag !== "Opening")
    this.moveTo({ _tag: "Lost", reason: "lost", loss: { error, isForgotten } }, tellPool)
    // A lost session's GET stream is not opened again.
    for (const request of this.inFlight) if (request.onGetStream) request.giveUp()
    return error
  }

  /** Marks it lost though the server still knows it, so it is still to be ended there. */
  markBroken(): void {
    this.markLost(brokenSession(this.poolName), false)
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

  /** Encodes a request. With a `key`, the host runs it at most once. */
  prepare(
    method: string,
    params: Params | undefined,
    context: RequestContext,
    key?: string,
    id: Id = this.ids.next()
  ): Result.Result<PendingRequest, RequestError> {
    const { settings } = this.parts
    const modern = this.isModern ? { mirrors: this.mirrors } : undefined
    const sent = key ? { ...params, _meta: { ...(params?._meta as Params | undefined), [KEY]: key } } : params
    const keying = key ? { key, keys: this.keys, envelope: modern && (() => envelopeOf(settings, context)) } : undefined
    const encoded = encodeRequest(settings, id, method, sent, context, modern)
    return Result.map(encoded, (request) => new PendingRequest(this.requests, request, context, keying))
  }

  /** Sends a request and waits for its result. Interruption cancels it on the server. */
  send(request: PendingRequest): Effect.Effect<unknown, Fault> {
    return this.requests.send(request)
  }

  /** `prepare` and `send`, for one of the pool's own requests. */
  requestRaw(
    method: string,
    params: Params | undefined,
    context: RequestContext,
    id?: Id
  ): Effect.Effect<unknown, Fault> {
    return Effect.suspend(() => {
      const request = this.prepare(method, params, context, undefined, id)
      const limit = this.parts.settings.maxMessageSize
      return Result.isSuccess(request) ? this.send(request.success) : Effect.fail<Fault>({ _tag: "Oversized", limit })
    })
  }

  /** Sends a notification or a response, for a call if `context` is given. A failure is ignored. */
  sendOneWay(message: object, context: RequestContext | undefined): Effect.Effect<void> {
    const body = stringifyJson({ jsonrpc: "2.0", ...message })
    const send: SendWithHeaders<void> = (headers) => this.channel.send(body, { ...context?.headers, ...headers })
    const inBackground = this.sendInBackground(send)
    const caller = context && { ...context.caller, headers: context.headers }
    const judgeIfOpen = (fault: Fault): SessionError | undefined =>
      context && !this.isClosed ? judge(fault, this.circumstances(context)).error : undefined
    const sent = caller ? this.parts.credentials.sendForCall(caller, send, judgeIfOpen, inBackground) : inBackground
    return Effect.ignore(Effect.timeout(sent, ONE_WAY_TIMEOUT))
  }

  sendInBackground<A>(send: SendWithHeaders<A>): Effect.Effect<A, Fault> {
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

  /** Starts work that `close` waits for. */
  forkToFinish(task: string, effect: Effect.Effect<void>): void {
    this.own(this.parts.supervisor.fork(task, effect), true)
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
      opening: !this.isAgreed,
      hasSession: sessionId !== undefined,
      hasBegun,
      secrets: [sessionId, ...credentials],
      credentials,
      now: supervisor.clock.currentTimeMillisUnsafe()
    }
  }

  onNotification(notification: Session.Notification, about: Peer | undefined): void {
    for (const watcher of this.watchers ?? []) watcher.onNotification?.({ ...notification })
    this.peerReceiver?.onNotification(notification, about)
  }

  onLateProgress(params: Params): void {
    this.peerReceiver?.onLateProgress(params)
  }

  private tryTextId(): void {
    const trial = this.ids.takeTrial(this.timers, (id) =>
      this.requestRaw("ping", undefined, this.backgroundContext, id)
    )
    if (trial) this.fork("ping", trial)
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
