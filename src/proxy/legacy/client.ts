/** Serves a client that shakes hands, which is one of a revision up to 2025-11-25. */
import { randomUUID } from "node:crypto"
import type { JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect } from "effect"
import type { Session } from "../../client/Session.ts"
import { MAX_DATA_BYTES } from "../../core/internal/store/recordFormat.ts"
import type { Timer, Timers } from "../../core/internal/timers.ts"
import { jsonLength } from "../../protocol/json.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { LEGACY_REVISIONS } from "../../protocol/revisions.ts"
import { toLegacyResult } from "../../relay/legacyFace.ts"
import { asMessage } from "../../relay/notifications.ts"
import { aboutBegunCall } from "../../relay/rpcError.ts"
import type { Backend, InboundRequest } from "../../server/internal/backend/backend.ts"
import { cancelledBy, isResponse } from "../../server/internal/backend/messages.ts"
import type { RoundTrip } from "../../server/internal/http/roundTrip.ts"
import type { HostedSession } from "../../server/internal/session/hostedSession.ts"
import { RequestError, type SessionError } from "../../transport/Failures.ts"
import type { CallInput, ProxiedCall } from "../calls/call.ts"
import { duringRequest, type Forwarded, type ReturnPath } from "../calls/caller.ts"
import { leaveAll, membershipsOf } from "../calls/link.ts"
import { refusalOfQuestion } from "../calls/questions.ts"
import { optionsFor, withoutTask } from "../calls/tasks.ts"
import type { Client } from "../clients/client.ts"
import { Mailbox } from "../clients/mailbox.ts"
import { Memory } from "../clients/memory.ts"
import type { Respond } from "../respond.ts"
import type { Route } from "../routes.ts"
import type { ProxySettings } from "../settings.ts"
import { sharedPrincipal, type Upstream } from "../upstream.ts"
import { introductionOf, isTransparent, ownAnswer } from "./handshake.ts"
import { rememberLogLevel, sendInServersEra } from "./translation.ts"

export interface LegacyParts {
  readonly settings: Pick<ProxySettings, "mode" | "replay" | "forwardHeaders">
  readonly upstream: Upstream
  readonly respond: Respond
  readonly timers: Timers
  /** How long a client that may have vanished is waited for. */
  readonly idle: number
}

/** These name a question or a task, and so one server, which the merged session cannot tell. */
const FOR_ONE_SERVER: ReadonlySet<string> = new Set(["notifications/progress", "notifications/tasks/status"])

const NO_ANSWER: RpcError = { code: Code.internalError, message: "The client has not answered" }

const HANDSHAKE_TOO_LARGE = new RequestError({
  reason: "too-large",
  message: `proxy: the parameters of initialize must not exceed ${MAX_DATA_BYTES} bytes.`
})

export class LegacyClient implements Client, Backend {
  readonly kind = "session"
  readonly restoresItself = true
  readonly memory: Memory
  readonly session: HostedSession
  hasLeft = false
  /** That of its own sessions. The record's key is the same on every replica, and is not the session's id. */
  principal: string
  private readonly parts: LegacyParts
  private readonly route: Route
  private readonly mailbox: Mailbox
  /** Called after each request, and when `principal` has changed. */
  private readonly onUsed: (client: LegacyClient) => void
  /** Its requests in flight, by id. Absent while there are none, since most clients are idle. */
  private calls: Map<unknown, ProxiedCall> | undefined
  /** Set while its `initialize` is being answered. `pipelined`: it has sent more without waiting for that. */
  private handshake: "running" | "pipelined" | undefined

  constructor(parts: LegacyParts, session: HostedSession, route: Route, onUsed: (client: LegacyClient) => void) {
    this.parts = parts
    this.session = session
    this.route = route
    this.onUsed = onUsed
    this.memory = new Memory(session.owner.record)
    this.mailbox = new Mailbox(session.requests)
    this.principal = session.owner.record.key
  }

  get isOwner(): boolean {
    return this.parts.settings.mode === "session"
  }

  get isMerged(): boolean {
    return this.route === undefined
  }

  /** A server's refusal of a forwarded token goes back as a status. */
  get maySetStatus(): boolean {
    return this.parts.settings.forwardHeaders.includes("authorization")
  }

  get revisions(): ReadonlyArray<string> {
    const { revision } = this.memory.current
    return revision === undefined || LEGACY_REVISIONS.includes(revision)
      ? LEGACY_REVISIONS
      : [...LEGACY_REVISIONS, revision]
  }

  /** Whether it has no request, no stream, and nothing on a server's session that may have something to tell it. */
  get canBeUnloaded(): boolean {
    const { session, isOwner } = this
    if (!session.isIdle || session.requests.isListening) return false
    return !membershipsOf(this).some(({ uris }) => isOwner || uris.size > 0)
  }

  answer(request: InboundRequest): Effect.Effect<JSONRPCResponse> {
    const { method, params } = request.message
    if (method === "initialize") return this.parts.respond(this.route, request, this.initialize(request))
    this.openMailbox()
    const isForProxy = method === "logging/setLevel" && !isTransparent(this)
    return this.parts.respond(
      this.route,
      request,
      isForProxy ? rememberLogLevel(this.memory, params?.level) : this.forward(request)
    )
  }

  accept(message: JSONRPCMessage, http: RoundTrip | undefined): void {
    if (isResponse(message)) this.mailbox.takeAnswer(message)
    else if (message.method === "notifications/cancelled")
      this.calls?.get(cancelledBy(message))?.noteCancelled(message.params)
    // The pool has sent its own, with the handshake.
    else if (message.method === "notifications/initialized") this.openMailbox()
    // On a session that others share, one client's news would pass for everybody's.
    else if (this.isOwner && !(this.isMerged && FOR_ONE_SERVER.has(message.method))) {
      this.parts.upstream.notify(this.route, this.principal, this.newCall(http), message)
    }
  }

  onListening(): void {
    this.mailbox.open()
  }

  notify(notification: Session.Notification): void {
    this.mailbox.send(asMessage(notification))
  }

  ask(method: string, params: Params | undefined, about?: InboundRequest): Effect.Effect<Params, RpcError> {
    // On a shared session the server has not seen this client's capabilities, so the proxy checks them.
    const refusal = !this.isOwner && refusalOfQuestion(method, params, this.memory.current.initialize?.capabilities)
    if (refusal) return Effect.fail(refusal)
    const { settings, timers, idle } = this.parts
    const asked = this.mailbox.ask(method, params, about)
    // With `--replay` a dropped connection cancels nothing, so only silence shows that a client has vanished.
    return settings.replay ? timers.limit(asked, idle, () => Effect.fail(NO_ANSWER)) : asked
  }

  onDetached(): void {
    this.mailbox.clear()
  }

  /** The client's session has left this process. If it `hasEnded`, so do its own sessions with the servers. */
  close(hasEnded: boolean): void {
    this.hasLeft = true
    this.leaveServers(hasEnded)
  }

  private leaveServers(endsSessions: boolean): void {
    leaveAll(this)
    if (endsSessions && this.isOwner) this.parts.upstream.close(this.principal)
  }

  private initialize({ message: { params = {} }, http }: InboundRequest): Forwarded {
    // The handshake's parameters are kept in `memory`, within a bound that all clients share.
    if (http && jsonLength(params) > MAX_DATA_BYTES) return Effect.fail(HANDSHAKE_TOO_LARGE)
    // Only on stdio can there have been requests before. The server must still see this handshake first.
    if (this.memory.current.servers || this.calls) {
      this.leaveServers(true)
      this.principal = randomUUID()
      this.onUsed(this)
    }
    this.handshake = "running"
    const answered = Effect.gen({ self: this }, function* () {
      yield* this.memory.update(() => ({ initialize: params }))
      const call = this.newCall(http)
      const info = yield* this.run(call, (session) => session.info)
      const ofServer = isTransparent(this) ? call.connection?.handshake.answer : undefined
      const answer: Params = ofServer ?? ownAnswer(this, this.route, params, info)
      yield* this.memory.update((before) => ({ ...before, revision: answer.protocolVersion as string }))
      return answer
    })
    const ended = Effect.sync(() => {
      // What the server has said meanwhile must follow the answer.
      if (this.handshake === "pipelined") queueMicrotask(() => this.mailbox.open())
      this.handshake = undefined
      this.onUsed(this)
    })
    return Effect.ensuring(answered, ended)
  }

  private openMailbox(): void {
    if (this.handshake) this.handshake = "pipelined"
    else this.mailbox.open()
  }

  private forward(request: InboundRequest): Forwarded {
    const { mailbox, memory } = this
    const { timers, idle } = this.parts
    const { id, method, params } = request.message
    const returnPath = duringRequest(
      () => params?._meta?.progressToken,
      (notification) => mailbox.send(asMessage(notification), request),
      (asked, given) => this.ask(asked, given, request)
    )
    const send: CallInput["send"] = (connection, proceed) =>
      sendInServersEra(memory, request.message, connection, proceed)
    const call = this.newCall(request.http, returnPath, send)
    this.calls ??= new Map()
    this.calls.set(id, call)
    mailbox.enter(request)
    // A dropped connection does not cancel the call at once. It does after `idle`, or a call that waits for the answer of
    // a client that has vanished would keep its session for good.
    let cancellation: Timer | undefined
    request.http?.onGone(() => {
      if (this.calls?.get(id) !== call) return
      mailbox.leave(request)
      cancellation = timers.after(idle, () => this.session.requests.cancel(id))
    })
    return Effect.onExit(this.passOn(call, method, params), () =>
      Effect.sync(() => {
        mailbox.leave(request)
        timers.clear(cancellation)
        this.onUsed(this)
        if (this.calls?.delete(id) && this.calls.size === 0) this.calls = undefined
      })
    )
  }

  private passOn(call: ProxiedCall, method: string, params: Params | undefined): Forwarded {
    const passed = this.isOwner ? params : withoutTask(params)
    const sent = this.run(call, (session) => session.request(method, passed, optionsFor(method)))
    if (method.startsWith("tasks/")) return aboutBegunCall(sent)
    return method === "tools/list" && !isTransparent(this)
      ? Effect.map(sent, (list) => toLegacyResult(method, list))
      : sent
  }

  private newCall(http: RoundTrip | undefined, returnPath?: ReturnPath, send?: CallInput["send"]): ProxiedCall {
    return this.parts.upstream.newCall({
      client: this,
      introduction: introductionOf(this),
      returnPath,
      headers: this.parts.upstream.headersOf(http),
      send
    })
  }

  private run<A>(
    call: ProxiedCall,
    use: (session: Session) => Effect.Effect<A, SessionError>
  ): Effect.Effect<A, SessionError> {
    const principal = this.isOwner ? this.principal : sharedPrincipal(call.headers)
    return this.parts.upstream.run(this.route, principal, call, use)
  }
}
