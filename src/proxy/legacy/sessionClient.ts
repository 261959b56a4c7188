/** Serves a client that shakes hands, which is one of a revision up to 2025-11-25. */

import { randomUUID } from "node:crypto"
import { LOG_LEVEL_META_KEY } from "@modelcontextprotocol/client"
import type { ClientCapabilities, Implementation, JSONRPCMessage, JSONRPCResponse } from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import type { Proceed } from "../../client/internal/call/model.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import type { Session } from "../../client/Session.ts"
import { MAX_DATA_BYTES } from "../../core/internal/store/recordFormat.ts"
import type { Timer } from "../../core/internal/timers.ts"
import { jsonLength } from "../../protocol/json.ts"
import { Code, type Params, type RpcError } from "../../protocol/messages.ts"
import { envelope } from "../../protocol/modern.ts"
import { LEGACY_REVISIONS } from "../../protocol/revisions.ts"
import { toLegacyResult } from "../../relay/legacyFace.ts"
import { relayedCapabilities } from "../../relay/questions.ts"
import { aboutBegunCall } from "../../relay/rpcError.ts"
import type { Backend, InboundRequest } from "../../server/internal/backend/backend.ts"
import { cancelledBy, isResponse } from "../../server/internal/backend/messages.ts"
import type { RoundTrip } from "../../server/internal/http/roundTrip.ts"
import type { HostedSession } from "../../server/internal/session/hostedSession.ts"
import { RequestError, type SessionError } from "../../transport/Failures.ts"
import type { CallInput, Introduction, ProxiedCall } from "../calls/call.ts"
import type { ReturnPath } from "../calls/caller.ts"
import { leaveAll, linkOf, membersOf } from "../calls/link.ts"
import { isLogLevel, LOG_LEVELS } from "../calls/logLevels.ts"
import { refusalOfQuestion } from "../calls/questions.ts"
import { optionsFor, withoutTask } from "../calls/tasks.ts"
import { asMessage, type Client } from "../clients/client.ts"
import { Mailbox } from "../clients/mailbox.ts"
import { Memory } from "../clients/memory.ts"
import { offerOf, ownInitialize, PROXY_INFO, SHARED_INITIALIZE } from "../introductions.ts"
import { type Route, routeOf } from "../routes.ts"
import type { Upstream } from "../upstream.ts"

type Outcome = Effect.Effect<Params, SessionError>

const BAD_LEVEL = `The level must be one of ${LOG_LEVELS.join(", ")}.`

/** These name a question or a task, and so one server, which the merged session cannot tell. */
const FOR_ONE_SERVER: ReadonlySet<string> = new Set(["notifications/progress", "notifications/tasks/status"])

const NO_ANSWER: RpcError = { code: Code.internalError, message: "The client has not answered" }

const HANDSHAKE_TOO_LARGE = new RequestError({
  reason: "too-large",
  message: `proxy: the parameters of initialize must not exceed ${MAX_DATA_BYTES} bytes.`
})

export class SessionClient implements Client, Backend {
  readonly kind = "session"
  readonly restoresItself = true
  readonly memory: Memory
  readonly session: HostedSession
  hasLeft = false
  private readonly upstream: Upstream
  private readonly route: Route
  private readonly mailbox: Mailbox
  /** The principal of its own sessions. The record's key is the same on every replica, and is not the session's id. */
  private principal: string
  private readonly onUsed: (client: SessionClient) => void
  private calls: Map<unknown, ProxiedCall> | undefined
  /** Set while its `initialize` is being answered. `pipelined`: it has sent more without waiting for that. */
  private handshake: "running" | "pipelined" | undefined

  constructor(upstream: Upstream, session: HostedSession, onUsed: (client: SessionClient) => void) {
    this.onUsed = onUsed
    this.upstream = upstream
    this.session = session
    this.route = routeOf(upstream.target, session.principal)
    this.memory = new Memory(session.owner.record)
    this.mailbox = new Mailbox(session.requests)
    this.principal = session.owner.record.key
  }

  get isOwner(): boolean {
    return this.upstream.settings.mode === "session"
  }

  get isMerged(): boolean {
    return this.route === undefined
  }

  /** A server's refusal of a forwarded token goes back as a status. */
  get maySetStatus(): boolean {
    return this.upstream.settings.forwardHeaders.includes("authorization")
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
    return !membersOf(this).some(({ uris }) => isOwner || uris.size > 0)
  }

  /** Whether it and one server shake hands with each other. */
  private get isTransparent(): boolean {
    return this.isOwner && !this.isMerged
  }

  /** Whether a hub's news for this principal concerns it. */
  uses(principal: string | undefined): boolean {
    return !this.isOwner || principal === this.principal
  }

  answer(request: InboundRequest): Effect.Effect<JSONRPCResponse> {
    const { method, params } = request.message
    if (method === "initialize") return this.upstream.respond(this.route, request, this.initialize(request))
    this.openMailbox()
    const isForProxy = method === "logging/setLevel" && !this.isTransparent
    return this.upstream.respond(this.route, request, isForProxy ? this.setLevel(params?.level) : this.forward(request))
  }

  accept(message: JSONRPCMessage, http: RoundTrip | undefined): void {
    if (isResponse(message)) this.mailbox.takeAnswer(message)
    else if (message.method === "notifications/cancelled")
      this.calls?.get(cancelledBy(message))?.noteCancelled(message.params)
    // The pool has sent its own, with the handshake.
    else if (message.method === "notifications/initialized") this.openMailbox()
    // On a session that others share, one client's news would pass for everybody's.
    else if (this.isOwner && !(this.isMerged && FOR_ONE_SERVER.has(message.method))) {
      this.upstream.notify(this.route, this.principal, this.newCall(http), message)
    }
  }

  onListening(): void {
    this.mailbox.open()
  }

  notify(notification: Session.Notification): void {
    this.mailbox.send(asMessage(notification))
  }

  ask(method: string, params: Params | undefined, about?: InboundRequest): Effect.Effect<Params, RpcError> {
    // A server that has seen the client's own capabilities asks at its own risk.
    const refusal = !this.isOwner && refusalOfQuestion(method, params, this.memory.current.initialize?.capabilities)
    if (refusal) return Effect.fail(refusal)
    const { settings, timers, idle } = this.upstream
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
    const { hub, supervisor } = this.upstream
    leaveAll(this)
    if (endsSessions && this.isOwner) supervisor.fork("close", Effect.ignore(hub.close({ principal: this.principal })))
  }

  private initialize({ message: { params = {} }, http }: InboundRequest): Outcome {
    // The handshake's parameters are kept in `memory`, within a bound that all clients share.
    if (http && jsonLength(params) > MAX_DATA_BYTES) return Effect.fail(HANDSHAKE_TOO_LARGE)
    // Only on stdio can there have been requests before. The server must still see this handshake first.
    if (this.memory.current.servers || this.calls) {
      this.leaveServers(true)
      this.principal = randomUUID()
    }
    this.handshake = "running"
    const answered = Effect.gen({ self: this }, function* () {
      yield* this.memory.update(() => ({ initialize: params }))
      const call = this.newCall(http)
      const info = yield* this.run(call, (session) => session.info)
      const protocolVersion = LEGACY_REVISIONS.find((each) => each === params.protocolVersion) ?? LEGACY_REVISIONS[0]
      const ofServer = this.isTransparent ? call.connection?.handshake.answer : undefined
      const answer: Params = ofServer ?? { protocolVersion, ...offerOf(this.route, info, this.isOwner && "legacy") }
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

  private forward(request: InboundRequest): Outcome {
    const { mailbox, upstream } = this
    const { id, method, params } = request.message
    const progressToken = params?._meta?.progressToken
    const returnPath: ReturnPath = {
      onProgress: (progress) =>
        progressToken !== undefined &&
        mailbox.send(asMessage({ method: "notifications/progress", params: { ...progress, progressToken } }), request),
      notify: (notification) => mailbox.send(asMessage(notification), request),
      ask: (asked, given) => this.ask(asked, given, request)
    }
    const send: CallInput["send"] = (connection, proceed) => this.send(request, connection, proceed)
    const call = this.newCall(request.http, returnPath, send)
    this.calls ??= new Map()
    this.calls.set(id, call)
    mailbox.enter(request)
    // A dropped connection is no cancellation. But nobody can collect the result, and a call that waits for the answer
    // of a client that has vanished would keep its session for good.
    let cancellation: Timer | undefined
    request.http?.onGone(() => {
      if (this.calls?.get(id) !== call) return
      mailbox.leave(request)
      cancellation = upstream.afterIdle(() => this.session.requests.cancel(id))
    })
    return Effect.onExit(this.passOn(call, method, params), () =>
      Effect.sync(() => {
        mailbox.leave(request)
        upstream.timers.clear(cancellation)
        this.onUsed(this)
        if (this.calls?.delete(id) && this.calls.size === 0) this.calls = undefined
      })
    )
  }

  private passOn(call: ProxiedCall, method: string, params: Params | undefined): Outcome {
    const passed = this.isOwner ? params : withoutTask(params)
    const sent = this.run(call, (session) => session.request(method, passed, optionsFor(method)))
    if (method.startsWith("tasks/")) return aboutBegunCall(sent)
    return method === "tools/list" && !this.isTransparent
      ? Effect.map(sent, (list) => toLegacyResult(method, list))
      : sent
  }

  /** Sends the request, or makes up for what a server of revision 2026-07-28 no longer has. */
  private send({ message: { method, params } }: InboundRequest, connection: Connection, proceed: Proceed): Outcome {
    if (method === "logging/setLevel") {
      if (connection.isModern) return this.setLevel(params?.level)
      return Effect.tap(proceed() as Outcome, () => {
        linkOf(connection).logLevel = params?.level as string
        return Effect.ignore(this.setLevel(params?.level))
      })
    }
    if (!connection.isModern) return proceed() as Outcome
    if (method === "ping") return Effect.succeed({})
    return Effect.map(proceed() as Outcome, (result) => toLegacyResult(method, result))
  }

  private setLevel(logLevel: unknown): Outcome {
    if (!isLogLevel(logLevel)) {
      return Effect.fail(
        new RequestError({ reason: "rpc", code: Code.invalidParams, message: BAD_LEVEL, serverMessage: BAD_LEVEL })
      )
    }
    return Effect.as(
      this.memory.update((before) => ({ ...before, logLevel })),
      {}
    )
  }

  private newCall(http: RoundTrip | undefined, returnPath?: ReturnPath, send?: CallInput["send"]): ProxiedCall {
    return this.upstream.newCall({
      client: this,
      introduction: this.introduction,
      returnPath,
      headers: this.upstream.headersOf(http),
      send
    })
  }

  private get introduction(): Introduction {
    const { initialize: own, logLevel } = this.memory.current
    const isOwnHandshake = this.isTransparent && own !== undefined
    const declared = (Predicate.isObject(own?.capabilities) ? own.capabilities : {}) as ClientCapabilities
    const capabilities = this.isTransparent ? declared : relayedCapabilities(declared)
    const clientInfo = ((isOwnHandshake && own.clientInfo) || PROXY_INFO) as Implementation
    return {
      initialize: isOwnHandshake ? own : this.isOwner ? ownInitialize(capabilities) : SHARED_INITIALIZE,
      isOwnHandshake,
      isModern: false,
      envelope: { ...envelope(clientInfo, capabilities), ...(logLevel && { [LOG_LEVEL_META_KEY]: logLevel }) },
      logLevel
    }
  }

  private run<A>(
    call: ProxiedCall,
    use: (session: Session) => Effect.Effect<A, SessionError>
  ): Effect.Effect<A, SessionError> {
    const principal = this.isOwner ? this.principal : this.upstream.sharedPrincipal(call.headers)
    return this.upstream.run(this.route, principal, call, use)
  }
}
