/** One session: the requests in flight on it, what arrives unasked, and whether it is still alive. */
import { randomBytes } from "node:crypto"
import type { Progress } from "@modelcontextprotocol/client"
import { Effect, Exit, Fiber, Latch, Predicate, Result } from "effect"
import type { CloseReason } from "../../core/internal/lease/leases.ts"
import { CREDENTIALS, type HeaderMap } from "../../protocol/headers.ts"
import { exceeds, type Inbound, type Params } from "../../protocol/messages.ts"
import { envelope, type Mirror, mirroredHeaders } from "../../protocol/modern.ts"
import { isModern } from "../../protocol/revisions.ts"
import { RequestError, type SessionError, type SessionTerminated, Unavailable } from "../../transport/Failures.ts"
import type { Channel, Fault, Receiver } from "../../transport/internal/channel.ts"
import { type Circumstances, judge, judgePing, terminated } from "../../transport/internal/judge.ts"
import { secretsOf } from "../../transport/internal/secrets.ts"
import type { Session } from "../Session.ts"
import { Answers, capabilitiesOf } from "./answers.ts"
import type { Caller } from "./credentials.ts"
import { Gate } from "./gate.ts"
import type { Handshake } from "./handshake.ts"
import { type Asker, Pending, type Prepared } from "./pending.ts"
import type { Held } from "./retention.ts"
import type { Pool } from "./shared.ts"

/** Request ids are unique across processes: two clients may share a session, and must not get each other's results. */
const ID_PREFIX = randomBytes(9).toString("base64url")
let requests = 0

/** How long a notification or a reply may take to deliver. */
const TELL_TIMEOUT = 5000

export interface Watcher {
  readonly onNotification: (notification: Session.Notification) => void
  readonly onRetire: (reason: CloseReason) => void
}

export type Origin = "fresh" | "stored" | "attached"

export const isRefusedCredential = (fault: Fault): boolean =>
  fault._tag === "Refused" && (fault.status === 401 || fault.status === 403)

export class Connection implements Receiver {
  readonly pool: Pool
  /** Its key in the pool. */
  readonly key: string
  readonly generation: number
  readonly origin: Origin
  readonly gate: Gate
  readonly pending = new Map<unknown, Pending>()
  channel!: Channel
  /** What the `env` provider gave its child. */
  env: Readonly<Record<string, string>> | undefined
  /** Set when the handshake has finished, or is not needed. */
  handshake: Handshake | undefined
  /** The last caller whose headers the server accepted. */
  accepted: Caller
  lost: SessionTerminated | undefined
  retired: CloseReason | undefined
  closed = false
  /** Whether its `opened` or `resumed` event is out. */
  announced = false
  /** Calls that the server has answered. */
  calls = 0
  /** Set if the store is to keep it. */
  held: Held | undefined
  answers: Answers | undefined
  watchers: Set<Watcher> | undefined
  mirrors: Map<string, ReadonlyArray<Mirror>> | undefined
  subscribed = false
  private readonly fibers = new Set<Fiber.Fiber<unknown, unknown>>()
  private cancellations: Set<Fiber.Fiber<unknown>> | undefined
  private closing: Latch.Latch | undefined
  private ping: Fiber.Fiber<Fault | undefined> | undefined

  constructor(pool: Pool, key: string, generation: number, origin: Origin, caller: Caller) {
    this.pool = pool
    this.key = key
    this.generation = generation
    this.origin = origin
    this.accepted = caller
    this.gate = new Gate(pool.settings.maxConcurrencyPerSession)
  }

  get isModern(): boolean {
    return isModern(this.channel.revision)
  }

  /** The asker of a request that no call makes. */
  get nobody(): Asker {
    return { caller: this.accepted, headers: this.accepted.headers }
  }

  /** Sends a request, and says what its fault means. */
  request(method: string, params: Params | undefined, asker: Asker): Effect.Effect<unknown, SessionError> {
    if (this.lost) return Effect.fail(this.lost)
    const prepared = this.prepare(method, params, asker)
    if (Result.isFailure(prepared)) return Effect.fail(prepared.failure)
    return Effect.catch(this.send(prepared.success, asker), (fault) => this.explain(fault, asker))
  }

  /** Sends one of the pool's own requests, and leaves its fault unjudged. */
  ask(method: string, params: Params | undefined, asker: Asker): Effect.Effect<unknown, Fault> {
    return Effect.suspend(() => {
      const prepared = this.prepare(method, params, asker)
      return Result.isSuccess(prepared)
        ? this.send(prepared.success, asker)
        : Effect.fail<Fault>({ _tag: "Oversized", limit: this.pool.settings.maxMessageSize })
    })
  }

  /** Sends a notification or a reply, as well as it can. */
  tell(message: object, asker: Asker | undefined): Effect.Effect<void> {
    return Effect.suspend(() => {
      const body = JSON.stringify({ jsonrpc: "2.0", ...message })
      const send = (headers: HeaderMap): Effect.Effect<void, Fault> => this.channel.send(body, headers)
      const sent = asker ? this.onBehalf(asker, send) : this.inBackground(send)
      return Effect.ignore(Effect.timeout(sent, TELL_TIMEOUT))
    })
  }

  inBackground<A>(send: (headers: HeaderMap) => Effect.Effect<A, Fault>): Effect.Effect<A, Fault> {
    return Effect.suspend(() => this.pool.credentials.inBackground(this.accepted, send, isRefusedCredential))
  }

  /** Starts work that ends when the session closes. */
  fork<A, E>(effect: Effect.Effect<A, E>): Fiber.Fiber<A, E> {
    const fiber = this.pool.supervisor.fork("session", this.closed ? Effect.interrupt : effect)
    this.fibers.add(fiber)
    fiber.addObserver(() => this.fibers.delete(fiber))
    return fiber
  }

  /** Between two rounds no request is in flight, and yet closing the session must end the call. */
  betweenRounds<A>(work: Effect.Effect<A, SessionError>, asker: Asker): Effect.Effect<A, SessionError> {
    this.closing ??= Latch.makeUnsafe(this.closed)
    const closed = Effect.flatMap(this.closing.await, () =>
      this.explain({ _tag: "Closed", sent: true, shutdown: this.retired === "shutdown" }, asker)
    )
    return Effect.raceFirst(work, closed)
  }

  /** Without sessions, closing the stream was the cancellation. A handshake cannot be cancelled. */
  cancelOnServer({ id, method, asker }: Pending): void {
    if (method === "initialize" || this.lost || (this.isModern && this.pool.connector.kind === "http")) return
    const params = {
      requestId: id,
      reason: "The caller stopped waiting",
      ...(this.isModern && { _meta: this.envelope(asker) })
    }
    const fiber = this.pool.supervisor.fork("session", this.tell({ method: "notifications/cancelled", params }, asker))
    this.cancellations ??= new Set()
    this.cancellations.add(fiber)
    fiber.addObserver(() => this.cancellations?.delete(fiber))
  }

  /** The server has given this caller a result. */
  answered(caller: Caller): void {
    this.accepted = caller
    if (this.announced && this.calls++ === 0) this.pool.backoff.proved(caller.key)
  }

  onMessage(message: Inbound): void {
    this.receive(message, undefined)
  }

  onEnd(fault: Fault): void {
    const { error } = judge(fault, { ...this.circumstances(this.nobody), opening: false })
    if (error._tag === "SessionTerminated") this.lose(error)
  }

  receive(message: Inbound, owner: Pending | undefined): void {
    if (this.closed) return
    const { method, params } = message
    if (message.kind === "request") {
      this.answers ??= new Answers(this)
      this.answers.start(message, owner)
    } else if (method === "notifications/progress") {
      const { progressToken, ...progress } = params ?? {}
      const pending = this.pending.get(progressToken)
      if (pending) pending.begun = true
      pending?.touch()
      if (Predicate.isNumber(progress.progress)) pending?.asker.onProgress?.(progress as Progress)
    } else if (method === "notifications/cancelled") {
      this.answers?.stop(params?.requestId)
    } else if (method !== "notifications/subscriptions/acknowledged") {
      for (const watcher of this.watchers ?? []) watcher.onNotification({ method, params })
    }
  }

  retire(reason: CloseReason): void {
    this.retired ??= reason
    for (const watcher of [...(this.watchers ?? [])]) watcher.onRetire(reason)
  }

  /** Fails what is in flight and stops its fibers. The result waits for cancellations to be delivered. */
  close(reason: CloseReason): Effect.Effect<void> {
    this.closed = true
    this.retire(reason)
    this.closing?.openUnsafe()
    const fibers = [...this.fibers]
    for (const pending of [...this.pending.values()]) {
      pending.cancel({ _tag: "Closed", sent: pending.sent, shutdown: reason === "shutdown" })
    }
    for (const fiber of fibers) fiber.interruptUnsafe()
    return Effect.asVoid(Fiber.awaitAll([...fibers, ...(this.cancellations ?? [])]))
  }

  circumstances(asker: Asker): Circumstances {
    const { settings, supervisor, connector } = this.pool
    // A stdio session may end before its channel is in place.
    const { sessionId, cookies = [] } = (this.channel as Channel | undefined) ?? {}
    return {
      name: settings.name,
      opening: this.handshake === undefined,
      hasSession: sessionId !== undefined,
      secrets: [
        sessionId,
        ...cookies.map(({ value }) => value),
        ...secretsOf(asker.headers),
        ...connector.secrets,
        ...Object.values(this.env ?? {})
      ],
      now: supervisor.clock.currentTimeMillisUnsafe()
    }
  }

  /** Finds out in the background whether the session is gone. */
  suspect(fault: Fault): void {
    this.fork(this.confirm(fault, this.nobody))
  }

  /** With the call's headers, or else with current ones: its token may expire while it runs or a person thinks. */
  private onBehalf(asker: Asker, send: (headers: HeaderMap) => Effect.Effect<void, Fault>): Effect.Effect<void, Fault> {
    const { credentials } = this.pool
    const sendWith = (own: HeaderMap): Effect.Effect<void, Fault> => send({ ...asker.headers, ...own })
    const refreshed = (refused: Caller, fault: Fault): Effect.Effect<void, Fault> => {
      const { error } = judge(fault, this.circumstances(asker))
      const refreshes = !this.closed && error._tag === "Unauthorized" && credentials.canRefresh(error)
      return Effect.andThen(
        refreshes ? Effect.ignore(credentials.refresh(refused, error)) : Effect.void,
        this.inBackground(sendWith)
      )
    }
    return Effect.catchIf(send(asker.headers), isRefusedCredential, (fault) =>
      Effect.flatMap(credentials.sinceRefreshed(asker.caller), (caller) =>
        caller
          ? Effect.catchIf(sendWith(caller.headers), isRefusedCredential, (fault) => refreshed(caller, fault))
          : refreshed(asker.caller, fault)
      )
    )
  }

  private envelope(asker: Asker): Params {
    const { settings } = this.pool
    return envelope(settings.clientInfo, capabilitiesOf(settings, asker.handlers))
  }

  private prepare(method: string, given: Params | undefined, asker: Asker): Result.Result<Prepared, RequestError> {
    const { name, maxMessageSize } = this.pool.settings
    const id = `${ID_PREFIX}-${++requests}`
    const modern = this.isModern
    // A tool is always asked for progress, which keeps a long call from timing out.
    const wantsProgress = method === "tools/call" || asker.onProgress !== undefined
    let params = given
    if (modern || wantsProgress || asker.meta) {
      const _meta: Record<string, unknown> = {
        ...asker.meta,
        ...(given?._meta as Params),
        ...(modern && this.envelope(asker))
      }
      if (wantsProgress) _meta.progressToken = id
      params = { ...given, _meta }
    }
    let body: string
    try {
      body = JSON.stringify({ jsonrpc: "2.0", id, method, params })
    } catch {
      const message = `${name}: the arguments or meta cannot be written as JSON. Remove cycles and BigInt values.`
      return Result.fail(new RequestError({ reason: "arguments", message }))
    }
    if (exceeds(body, maxMessageSize)) {
      const message = `${name}: the request exceeds ${maxMessageSize} bytes. Send less, or raise maxMessageSize.`
      return Result.fail(new RequestError({ reason: "too-large", message }))
    }
    const headers = modern ? { ...asker.headers, ...mirroredHeaders(method, given, this.mirrors) } : asker.headers
    return Result.succeed({ id, method, body, headers })
  }

  private send(prepared: Prepared, asker: Asker): Effect.Effect<unknown, Fault> {
    return Effect.callback((resume) => {
      if (this.closed)
        return resume(Effect.fail({ _tag: "Closed", sent: false, shutdown: this.retired === "shutdown" }))
      const pending = new Pending(this, prepared, asker)
      pending.start(resume)
      return Effect.sync(() => pending.cancel())
    })
  }

  explain(fault: Fault, asker: Asker): Effect.Effect<never, SessionError> {
    const { error, session } = judge(fault, this.circumstances(asker))
    const { outgoing } = asker
    if (error._tag !== "OutcomeUnknown" && error._tag !== "InvalidResult") asker.outgoing = undefined
    if (session === "lost" && error._tag === "SessionTerminated") return Effect.fail(this.lose(error))
    if (session === "kept" || session === "lost") return Effect.fail(error)
    if (session === "suspect" || outgoing?.begun) {
      this.suspect(fault)
      return Effect.fail(error)
    }
    // An error in a 200 may be the tool's own, so it counts as run until the ping says otherwise.
    if (fault._tag === "Rejected") asker.outgoing = outgoing
    return Effect.flatMap(this.confirm(fault, asker), (finding): Effect.Effect<never, SessionError> => {
      asker.outgoing = undefined
      if (this.lost && finding === "lost") return Effect.fail(this.lost)
      if (finding === "alive" || error._tag !== "RequestError" || fault._tag !== "Refused") return Effect.fail(error)
      const message = `${this.pool.settings.name}: the server refused the request (HTTP ${fault.status}), and then did not answer a ping. The call did not run; try again later.`
      return Effect.fail(new Unavailable({ reason: "overloaded", message, status: fault.status }))
    })
  }

  /** Pings, once for all who ask meanwhile. A ping that left before the fault can show a loss, but not its absence. */
  private confirm(fault: Fault, asker: Asker, mayBeStale = true): Effect.Effect<"alive" | "lost" | "unknown"> {
    return Effect.suspend(() => {
      if (this.lost && fault._tag === "Refused") return Effect.succeed("lost")
      const joined = this.ping !== undefined && this.ping.pollUnsafe() === undefined
      if (!this.ping || !(joined || this.lost)) this.ping = this.fork(this.sendPing(asker))
      return Effect.flatMap(Fiber.await(this.ping), (exit) => {
        const finding = Exit.isSuccess(exit) ? judgePing(fault, exit.value, this.circumstances(asker)) : "unknown"
        if (finding === "lost") this.lose(this.lossFrom(fault))
        // A tool may fail and take its session down. Only the same error for a ping shows that it was not the tool's.
        const echoed = Exit.isSuccess(exit) && exit.value?._tag === "Rejected"
        if (finding === "lost" && fault._tag === "Rejected" && !echoed) return Effect.succeed("unknown")
        return finding !== "lost" && joined && mayBeStale ? this.confirm(fault, asker, false) : Effect.succeed(finding)
      })
    })
  }

  /** With headers that have worked before, so that one call's bad header cannot pass for a loss. */
  private sendPing({ caller }: Asker): Effect.Effect<Fault | undefined> {
    const credentials = Object.entries(caller.headers).filter(([name]) => CREDENTIALS.has(name))
    const asker = { caller, headers: { ...this.accepted.headers, ...Object.fromEntries(credentials) } }
    return Effect.match(this.ask(this.isModern ? "server/discover" : "ping", undefined, asker), {
      onSuccess: () => undefined,
      onFailure: (fault) => fault
    })
  }

  private lossFrom(fault: Fault): SessionTerminated {
    const { name } = this.pool.settings
    const evidence = fault._tag === "Refused" ? `HTTP ${fault.status}` : "an error"
    return this.channel.sessionId === undefined
      ? terminated(name, "revision", `the server no longer speaks revision ${this.channel.revision}`)
      : terminated(name, "forgotten", `the server has forgotten the session (${evidence}, confirmed by a ping)`)
  }

  private lose(error: SessionTerminated): SessionTerminated {
    if (this.lost || this.closed) return this.lost ?? error
    this.lost = error
    this.pool.onLost(this, error)
    return error
  }
}
