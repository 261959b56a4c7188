import { type CallToolResult, LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Cause, Deferred, Effect, Exit, type Fiber } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import { Code, type Id, isReply, type Message, type Params, parseMessages } from "../../protocol/messages.ts"
import type { Wire } from "../../transport/internal/http/wire.ts"
import type { Fault, Options, RequestRecord, SessionRecord, Tool, ToolInput } from "../types.ts"
import { FakeResponse } from "./response.ts"

type Mutable<A> = { -readonly [K in keyof A]: A[K] }

interface FakeSession extends Mutable<SessionRecord> {
  readonly toolState: Map<string, unknown>
  /** Tool calls, by request id. */
  readonly running: Map<unknown, Fiber.Fiber<unknown>>
  /** The requests that tools have sent to the client with `ask`, by id. */
  readonly questions: Map<unknown, Deferred.Deferred<unknown, unknown>>
  getStream?: FakeResponse
}

interface Incoming {
  readonly record: Mutable<RequestRecord>
  readonly message: Message | undefined
  readonly response: FakeResponse
}

const NOT_FOUND = JSON.stringify({ jsonrpc: "2.0", id: null, error: { code: -32001, message: "Session not found" } })

const toResult = (exit: Exit.Exit<string | CallToolResult, unknown>): CallToolResult => {
  if (Exit.isFailure(exit))
    return { isError: true, content: [{ type: "text", text: String(Cause.squash(exit.cause)) }] }
  return typeof exit.value === "string" ? { content: [{ type: "text", text: exit.value }] } : exit.value
}

/**
 * The server behind a `FakeServer`. It handles a request synchronously, inside the call to `wire`, so that no response
 * is still on its way when a test moves `TestClock`.
 */
export class Fake {
  readonly sessions = new Map<string, FakeSession>()
  readonly requests: Array<RequestRecord> = []
  readonly faults: Array<Fault> = []
  private readonly tools: ReadonlyMap<unknown, Tool>
  private readonly authorize: Options["authorize"]
  private readonly supervisor: Supervisor
  private readonly openResponses = new Set<FakeResponse>()
  private isReachable = true
  private lastQuestionId = 0

  constructor(options: Options, supervisor: Supervisor) {
    this.tools = new Map(Object.entries(options.tools ?? {}))
    this.authorize = options.authorize
    this.supervisor = supervisor
  }

  readonly wire: Wire = ({ method: verb, headers, body }, sink) => {
    if (!this.isReachable) {
      sink.onError(new Error("ECONNREFUSED"))
      return () => {}
    }
    sink.onSent()
    const [message] = parseMessages(body ?? "")
    const withoutMethod = { method: message ? "response" : verb, params: undefined }
    const { method, params } = message && !isReply(message) ? message : withoutMethod
    const record = { method, params, sessionId: headers["mcp-session-id"], headers, ran: false }
    const response = new FakeResponse(sink, this.openResponses)
    this.requests.push(record)
    this.applyFault({ record, message, response })
    return () => response.detach()
  }

  setReachable(isReachable: boolean): void {
    this.isReachable = isReachable
    if (!isReachable) for (const response of [...this.openResponses]) response.cut()
  }

  forgetSessions(): void {
    for (const session of this.sessions.values()) if (session.state === "open") session.state = "forgotten"
  }

  notify(notification: object): void {
    for (const { state, getStream } of this.sessions.values()) if (state === "open") getStream?.sendEvent(notification)
  }

  /** Applies the first queued fault that matches the request, and serves the request unless that fault forbids it. */
  private applyFault(incoming: Incoming): void {
    const { record, message, response } = incoming
    const isDefaultTarget = message?.kind === "request" && record.method !== "initialize"
    const index = this.faults.findIndex(({ method }) =>
      method === undefined ? isDefaultTarget : method === record.method
    )
    const [fault] = index < 0 ? [] : this.faults.splice(index, 1)
    response.willBeCut = fault?.type === "cut"
    if (fault?.type === "status") {
      const headers = Object.entries(fault.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value])
      response.send(fault.status, fault.body, Object.fromEntries(headers))
    } else if (fault?.type === "delay") {
      const serveLater = Effect.map(Effect.sleep(fault.duration), () => this.serve(incoming))
      this.supervisor.fork("request", serveLater)
    } else if (fault?.type !== "hang") {
      this.serve(incoming)
    }
  }

  private serve(incoming: Incoming): void {
    const { record, message, response } = incoming
    const session = this.sessions.get(record.sessionId ?? "")
    if (this.authorize?.({ headers: record.headers }) === false) {
      response.send(401, "Unauthorized")
    } else if (message?.kind === "request" && message.method === "initialize") {
      this.initialize(message.id, record.headers, response)
    } else if (session?.state !== "open") {
      response.send(record.sessionId === undefined ? 400 : 404, NOT_FOUND)
    } else if (message?.kind === "request") {
      this.handleRequest(session, message.id, incoming)
    } else if (message) {
      response.send(202)
      this.receiveOneWay(session, message)
    } else if (record.method === "GET") {
      session.getStream = response
      if (response.willBeCut) response.cut()
      response.startStream()
    } else {
      session.state = "deleted"
      for (const fiber of session.running.values()) fiber.interruptUnsafe()
      session.getStream?.end()
      response.send(200)
    }
  }

  private initialize(id: Id, headers: HeaderMap, response: FakeResponse): void {
    const sessionId = `fake-session-${this.sessions.size + 1}`
    this.sessions.set(sessionId, {
      id: sessionId,
      state: "open",
      headers,
      toolState: new Map(),
      running: new Map(),
      questions: new Map()
    })
    const result = {
      protocolVersion: LATEST_PROTOCOL_VERSION,
      capabilities: { tools: { listChanged: true } },
      serverInfo: { name: "fake", version: "1.0.0" }
    }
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
      session.running.get(message.params?.requestId)?.interruptUnsafe()
    }
  }

  private handleRequest(session: FakeSession, id: Id, incoming: Incoming): void {
    const { record, response } = incoming
    const tool = this.tools.get(record.params?.name)
    if (record.method === "ping") {
      response.answer({ id, result: {} })
    } else if (record.method === "tools/list") {
      const tools = [...this.tools.keys()].map((name) => ({ name, inputSchema: { type: "object" } }))
      response.answer({ id, result: { tools } })
    } else if (record.method !== "tools/call") {
      response.answer({ id, error: { code: Code.methodNotFound, message: "Method not found" } })
    } else if (!tool) {
      response.answer({ id, error: { code: Code.invalidParams, message: `Unknown tool: ${record.params?.name}` } })
    } else {
      record.ran = true
      const call = Effect.scoped(runCallback(() => tool(this.toolInput(session, incoming))))
      const fiber = this.supervisor.fork("request", Effect.exit(call))
      session.running.set(id, fiber)
      fiber.addObserver((exit) => {
        session.running.delete(id)
        if (Exit.isSuccess(exit)) response.answer({ id, result: toResult(exit.value) })
        else response.cut()
      })
    }
  }

  private toolInput(session: FakeSession, { record: { params, headers }, response }: Incoming): ToolInput {
    const progressToken = (params?._meta as Params | undefined)?.progressToken
    return {
      args: (params?.arguments ?? {}) as Params,
      sessionId: session.id,
      headers,
      state: session.toolState,
      progress: (progress) =>
        Effect.sync(() =>
          response.sendEvent({ method: "notifications/progress", params: { ...progress, progressToken } })
        ),
      ask: (method, params) =>
        Effect.suspend(() => {
          const id = ++this.lastQuestionId
          const question = Deferred.makeUnsafe<unknown, unknown>()
          session.questions.set(id, question)
          response.sendEvent({ id, method, params })
          return Deferred.await(question)
        })
    }
  }
}
