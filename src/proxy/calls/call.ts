/** A client's request on its way through a pool: what happens between borrowing a session and sending on it. */
import { Context, Effect } from "effect"
import type { Attempt, Interceptor, Proceed } from "../../client/internal/call/model.ts"
import { Translation } from "../../client/internal/call/relaying.ts"
import type { Connection } from "../../client/internal/connection/connection.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import type { Params } from "../../protocol/messages.ts"
import { isLaterRound } from "../../protocol/modern.ts"
import type { SessionError } from "../../transport/Failures.ts"
import type { Client } from "../clients/client.ts"
import { betweenCalls, type Caller, type ReturnPath } from "./caller.ts"
import { type ContinuityParts, checkContinuity } from "./continuity.ts"
import { linkOf, type Member } from "./link.ts"
import { restore, subscribe, unsubscribe } from "./restore.ts"
import { isTaskHandle, refusalOfTaskMethod } from "./tasks.ts"

/** How a client is introduced to a server. */
export type Introduction = Pick<Caller, "initialize" | "isOwnHandshake" | "isModern" | "envelope" | "logLevel">

export interface CallInput {
  readonly client: Client
  readonly introduction: Introduction
  /** Default: what the server says goes to the client as it would between calls. */
  readonly returnPath?: ReturnPath | undefined
  /** Those that `--forward-header` names. */
  readonly headers: HeaderMap
  readonly paramHeaders?: HeaderMap | undefined
  /** Sends the request, or answers in the server's place, now that the server's era is known. Default: `proceed`. */
  readonly send?: ((connection: Connection, proceed: Proceed) => Effect.Effect<unknown, SessionError>) | undefined
}

/** Orders calls among themselves, where a clock would give two the same time. */
let lastSequence = 0

/**
 * Whether the client would notice that this call failed for a lost session. It would not for a ping, a notification or one
 * server's part of a merged list, and it just repeats a task's poll.
 */
const canReportLoss = ({ call: { operation } }: Attempt): boolean =>
  operation.kind === "raw" && !/^(ping$|server\/discover$|tasks\/)/.test(operation.method)

export class ProxiedCall implements Caller, Interceptor {
  readonly client: Client
  readonly returnPath: ReturnPath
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
  private readonly sequence = ++lastSequence

  constructor(parts: ContinuityParts, { client, introduction, returnPath, headers, paramHeaders, send }: CallInput) {
    this.parts = parts
    this.client = client
    this.returnPath = returnPath ?? betweenCalls(client)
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
    this.returnPath.onProgress(params)
  }

  /** In order: join the session, restore it, tell the client if it is a fresh one, and send. */
  intercept(attempt: Attempt, proceed: Proceed): Effect.Effect<unknown, SessionError> {
    const { call, connection } = attempt
    this.connection = connection
    // An earlier round of this call has run, so no failure may say that nothing did.
    if (this.isModern && isLaterRound(call.operation.params)) call.history.advance("answered")
    // A merged list that failed is tried again in the background, perhaps after its client has been unloaded.
    if (connection.loss || connection.isClosed || this.client.hasLeft) return proceed()

    const member = linkOf(connection).join(this.client)
    member.translate = Context.get(call.services, Translation) ?? member.translate
    return Effect.flatMap(restore(member, attempt, this), () => {
      const order = { sequence: this.sequence, lastSequence, canReportLoss: canReportLoss(attempt) }
      return Effect.flatMap(checkContinuity(this.parts, member, order), () => this.dispatch(member, attempt, proceed))
    })
  }

  private dispatch(member: Member, attempt: Attempt, proceed: Proceed): Effect.Effect<unknown, SessionError> {
    const { kind } = attempt.call.operation
    if (kind === "raw") return member.link.callers.during(this, () => this.sendRequest(member, attempt, proceed))
    if (kind === "list") return member.link.callers.during(this, proceed)
    return kind === "notify" && this.send ? this.send(attempt.connection, proceed) : proceed()
  }

  private sendRequest(member: Member, attempt: Attempt, proceed: Proceed): Effect.Effect<unknown, SessionError> {
    const { operation, history } = attempt.call
    const { method, params } = operation
    if (method === "resources/subscribe") return subscribe(member, params?.uri, proceed)
    if (method === "resources/unsubscribe") return unsubscribe(member, params?.uri, proceed)
    const refusal = refusalOfTaskMethod(method, this, attempt.connection)
    if (refusal) return Effect.fail(refusal)
    const sent = this.send ? this.send(attempt.connection, proceed) : proceed()
    const progressToken = (params?._meta as Params | undefined)?.progressToken
    if (params?.task === undefined || progressToken === undefined) return sent
    return Effect.tap(sent, (result) =>
      Effect.sync(() => isTaskHandle(result) && member.link.keepProgressToken(history.requestId, progressToken))
    )
  }
}
