import { Deferred, Exit, Predicate } from "effect"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import { isReply, type Message } from "../../protocol/messages.ts"
import { LATEST_LEGACY_REVISION } from "../../protocol/revisions.ts"
import type { SessionRecord } from "../types.ts"
import type { FakeBackend, FakeConnection } from "./backend.ts"
import { FakeCall, type FakeRequest, type Mutable, type PendingAnswer } from "./call.ts"
import type { Era, Incoming } from "./era.ts"
import type { FakeResponse } from "./response.ts"

interface FakeSession extends Mutable<Omit<SessionRecord, "id">>, FakeConnection {
  /** By request id. */
  readonly running: Map<unknown, FakeCall>
  /** The requests that calls have sent to the client, by id. */
  readonly questions: Map<unknown, PendingAnswer>
  getStream?: FakeResponse
}

const NOT_FOUND = JSON.stringify({ jsonrpc: "2.0", id: null, error: { code: -32001, message: "Session not found" } })

/** A fake of the revisions that have sessions. */
export class LegacyEra implements Era {
  readonly setUpMethods = ["initialize"]
  private readonly sessions = new Map<string, FakeSession>()
  private readonly backend: FakeBackend
  private readonly supervisor: Supervisor
  private lastQuestionId = 0

  constructor(backend: FakeBackend, supervisor: Supervisor) {
    this.backend = backend
    this.supervisor = supervisor
  }

  serve({ record, message, response }: Incoming): void {
    const session = this.sessions.get(record.sessionId ?? "")
    if (message?.kind === "request" && message.method === "initialize") {
      this.initialize({ id: message.id, record, response })
    } else if (session?.state !== "open") {
      response.send(record.sessionId === undefined ? 400 : 404, NOT_FOUND)
    } else if (message?.kind === "request") {
      this.handleRequest(session, { id: message.id, record, response })
    } else if (message) {
      response.send(202)
      this.receiveOneWay(session, message)
    } else if (record.method === "GET") {
      session.getStream = response
      if (response.willBeCut) response.cut()
      response.startStream()
    } else {
      session.state = "deleted"
      for (const call of session.running.values()) call.cancel()
      session.conversation.end()
      session.getStream?.end()
      response.send(200)
    }
  }

  notify(notification: object): void {
    for (const { state, getStream } of this.sessions.values()) if (state === "open") getStream?.sendEvent(notification)
  }

  forget(): void {
    for (const session of this.sessions.values()) if (session.state === "open") session.state = "forgotten"
  }

  records(): Array<SessionRecord> {
    return [...this.sessions.values()].map(({ id, state, headers }) => ({ id, state, headers }))
  }

  private initialize({ id, record: { headers, params }, response }: FakeRequest): void {
    const sessionId = `fake-session-${this.sessions.size + 1}`
    this.sessions.set(sessionId, {
      id: sessionId,
      state: "open",
      headers,
      toolState: new Map(),
      conversation: this.backend.newConversation(),
      elicitation: Predicate.isObject(params?.capabilities) ? params.capabilities.elicitation : undefined,
      running: new Map(),
      questions: new Map()
    })
    const result = { protocolVersion: LATEST_LEGACY_REVISION, ...this.backend.description }
    response.answer({ id, result }, { "mcp-session-id": sessionId })
  }

  /** Takes a message that gets no answer: a notification, or the client's reply to a question. */
  private receiveOneWay(session: FakeSession, message: Message): void {
    if (isReply(message)) {
      const question = session.questions.get(message.id)
      session.questions.delete(message.id)
      const answer = message.kind === "result" ? Exit.succeed(message.result) : Exit.fail(message.error)
      if (question) Deferred.doneUnsafe(question, answer)
    } else if (message.method === "notifications/cancelled") {
      session.running.get(message.params?.requestId)?.cancel()
    }
  }

  /** Whether there is nothing to do but say yes. `notify` reaches every session, so subscriptions are not kept. */
  private isAcknowledged(method: string): boolean {
    const isSubscription = method === "resources/subscribe" || method === "resources/unsubscribe"
    return method === "ping" || (isSubscription && this.backend.description.capabilities.resources !== undefined)
  }

  private handleRequest(session: FakeSession, request: FakeRequest): void {
    const { id, record, response } = request
    if (this.isAcknowledged(record.method)) {
      response.answer({ id, result: {} })
      return
    }
    const call = new FakeCall(request, (method, params, answer) => {
      session.questions.set(++this.lastQuestionId, answer)
      response.sendEvent({ id: this.lastQuestionId, method, params })
    })
    session.running.set(id, call)
    const fiber = call.start(this.supervisor, this.backend.answer(call, session), (reply) =>
      response.answer({ id, ...reply })
    )
    fiber.addObserver(() => session.running.delete(id))
  }
}
