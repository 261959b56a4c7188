/** A client's request on its way through a pool: what happens between borrowing a session and sending on it. */
import { Context, Effect, Exit } from "effect"
import type { Attempt, Interceptor, Proceed } from "../../client/internal/call/model.ts"
import { Translation } from "../../client/internal/call/relaying.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Params } from "../../protocol/messages.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { Client } from "../clients/client.ts"
import { betweenCalls, type Caller, type ReturnPath } from "./caller.ts"
import { type ContinuityParts, checkContinuity } from "./continuity.ts"
import { linkOf, type Member } from "./link.ts"
import { restore, subscribe, unsubscribe } from "./standing.ts"

/** How a client is introduced to a server. */
export type Introduction = Pick<Caller, "initialize" | "isOwnHandshake" | "isModern" | "envelope" | "logLevel">

export interface CallInput {
  readonly client: Client
  readonly introduction: Introduction
  /** Default: what the server says goes to the client as it would between calls. */
  readonly back?: ReturnPath | undefined
  /** Those that `--forward-header` names. */
  readonly headers: HeaderMap
  readonly paramHeaders?: HeaderMap | undefined
  /** Sends the request, or answers in the server's place, now that the server's era is known. Default: `proceed`. */
  readonly send?: ((connection: Connection, proceed: Proceed) => Effect.Effect<unknown, SessionError>) | undefined
}

/** Orders calls among themselves, where a clock would give two the same time. */
let ticks = 0

/** A failure of these is swallowed or does not matter, so the news of a loss would be lost with it. */
const bearsLoss = ({ call: { operation } }: Attempt): boolean =>
  operation.kind === "raw" && operation.method !== "ping" && operation.method !== "server/discover"

export class ProxiedCall implements Caller, Interceptor {
  readonly client: Client
  readonly back: ReturnPath
  readonly headers: HeaderMap
  readonly paramHeaders: HeaderMap | undefined
  readonly initialize: Params
  readonly isOwnHandshake: boolean
  readonly isModern: boolean
  readonly envelope: Params
  readonly logLevel: string | undefined
  cancellation: Params | undefined
  /** The session of its latest attempt. */
  connection: Connection | undefined
  private readonly parts: ContinuityParts
  private readonly send: CallInput["send"]
  private readonly startedAt = ++ticks

  constructor(parts: ContinuityParts, { client, introduction, back, headers, paramHeaders, send }: CallInput) {
    this.parts = parts
    this.client = client
    this.back = back ?? betweenCalls(client)
    this.headers = headers
    this.paramHeaders = paramHeaders
    this.send = send
    this.initialize = introduction.initialize
    this.isOwnHandshake = introduction.isOwnHandshake
    this.isModern = introduction.isModern
    this.envelope = introduction.envelope
    this.logLevel = introduction.logLevel
  }

  get peer(): Caller {
    return this
  }

  noteCancelled(params: Params | undefined): void {
    this.cancellation = params
  }

  onProgress(params: Params): void {
    this.back.onProgress(params)
  }

  /** In order: join the session, restore it, tell the client if it is a fresh one, and send. */
  intercept(attempt: Attempt, proceed: Proceed): Effect.Effect<unknown, SessionError> {
    const { call, connection } = attempt
    this.connection = connection
    // An earlier round of this call has run, so no failure may say that nothing did.
    const { requestState, inputResponses } = call.operation.params ?? {}
    if (this.isModern && (requestState ?? inputResponses) !== undefined) call.history.advance("answered")
    if (connection.loss || connection.isClosed) return proceed()

    const member = linkOf(connection).join(this.client)
    member.translate = Context.get(call.services, Translation) ?? member.translate
    return Effect.flatMap(restore(member, attempt, this.logLevel), () => {
      const checked = checkContinuity(this.parts, member, bearsLoss(attempt) ? this.startedAt : undefined, ticks)
      return Effect.flatMap(checked, () => this.dispatch(member, attempt, proceed))
    })
  }

  private dispatch(
    member: Member,
    { call, connection }: Attempt,
    proceed: Proceed
  ): Effect.Effect<unknown, SessionError> {
    const { kind, method, params } = call.operation
    if (kind !== "raw" && kind !== "list") return proceed()
    if (method === "resources/subscribe") return subscribe(member, params?.uri, proceed)
    if (method === "resources/unsubscribe") return unsubscribe(member, params?.uri, proceed)
    const { link } = member
    return Effect.acquireUseRelease(
      Effect.sync(() => link.addCaller(this)),
      () => (this.send && kind === "raw" ? this.send(connection, proceed) : proceed()),
      (_, exit) => Effect.sync(() => link.removeCaller(this, mayStillRun(exit)))
    )
  }
}

const mayStillRun = (exit: Exit.Exit<unknown, SessionError>): boolean =>
  Exit.isFailure(exit) && (Exit.findErrorOption(exit).valueOrUndefined?._tag ?? "OutcomeUnknown") === "OutcomeUnknown"
