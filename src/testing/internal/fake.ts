import { type CallToolResult, LATEST_PROTOCOL_VERSION } from "@modelcontextprotocol/client"
import { Cause, Deferred, Effect, Exit, type Fiber } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { HeaderMap } from "../../protocol/headers.ts"
import { Code, type Id, isReply, type Message, type Params, parseMessages } from "../../protocol/messages.ts"
import type { Wire } from "../../transport/internal/wire.ts"
import type { Fault, Options, RequestRecord, SessionRecord, Tool, ToolInput } from "../FakeServer.ts"
import { Reply } from "./reply.ts"

type Mutable<A> = { -readonly [K in keyof A]: A[K] }

interface Session extends Mutable<SessionRecord> {
  readonly data: Map<string, unknown>
  readonly running: Map<unknown, Fiber.Fiber<unknown>>
  readonly questions: Map<unknown, Deferred.Deferred<unknown, unknown>>
  stream?: Reply
}

interface Incoming {
  readonly record: Mutable<RequestRecord>
  readonly message: Message | undefined
  readonly reply: Reply
}

const NOT_FOUND = JSON.stringify({ jsonrpc: "2.0", id: null, error: { code: -32001, message: "Session not found" } })

const toResult = (exit: Exit.Exit<string | CallToolResult, unknown>): CallToolResult => {
  if (Exit.isFailure(exit))
    return { isError: true, content: [{ type: "text", text: String(Cause.squash(exit.cause)) }] }
  return typeof exit.value === "string" ? { content: [{ type: "text", text: exit.value }] } : exit.value
}

/** Answers in the same step as it is asked, so that nothing is left pending when a test moves the clock. */
export class Fake {
  readonly sessions = new Map<string, Session>()
  readonly requests: Array<RequestRecord> = []
  readonly faults: Array<Fault> = []
  private readonly tools: ReadonlyMap<unknown, Tool>
  private readonly authorize: Options["authorize"]
  private readonly supervisor: Supervisor
  private readonly replies = new Set<Reply>()
  private isUp = true
  private questions = 0

  constructor(options: Options, supervisor: Supervisor) {
    this.tools = new Map(Object.entries(options.tools ?? {}))
    this.authorize = options.authorize
    this.supervisor = supervisor
  }

  readonly wire: Wire = ({ method: verb, headers, body }, sink) => {
    if (!this.isUp) {
      sink.onError(new Error("ECONNREFUSED"))
      return () => {}
    }
    sink.onSent()
    const [message] = parseMessages(body ?? "")
    const { method, params } = !message
      ? { method: verb, params: undefined }
      : isReply(message)
        ? { method: "response", params: undefined }
        : message
    const record = { method, params, sessionId: headers["mcp-session-id"], headers, ran: false }
    const reply = new Reply(sink, this.replies)
    this.requests.push(record)
    this.inject({ record, message, reply })
    return () => reply.detach()
  }

  setUp(isUp: boolean): void {
    this.isUp = isUp
    if (!isUp) for (const reply of [...this.replies]) reply.cut()
  }

  forget(): void {
    for (const session of this.sessions.values()) if (session.state === "open") session.state = "forgotten"
  }

  notify(notification: object): void {
    for (const { state, stream } of this.sessions.values()) if (state === "open") stream?.event(notification)
  }

  private inject(incoming: Incoming): void {
    const { record, message, reply } = incoming
    const byDefault = message?.kind === "request" && record.method !== "initialize"
    const index = this.faults.findIndex(({ method }) => (method === undefined ? byDefault : method === record.method))
    const [fault] = index < 0 ? [] : this.faults.splice(index, 1)
    reply.doomed = fault?.type === "cut"
    if (fault?.type === "status") {
      const headers = Object.entries(fault.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value])
      reply.status(fault.status, fault.body, Object.fromEntries(headers))
    } else if (fault?.type === "delay") {
      this.supervisor.fork(
        "request",
        Effect.map(Effect.sleep(fault.duration), () => this.serve(incoming))
      )
    } else if (fault?.type !== "hang") {
      this.serve(incoming)
    }
  }

  private serve(incoming: Incoming): void {
    const { record, message, reply } = incoming
    const session = this.sessions.get(record.sessionId ?? "")
    if (this.authorize?.({ headers: record.headers }) === false) {
      reply.status(401, "Unauthorized")
    } else if (message?.kind === "request" && message.method === "initialize") {
      this.initialize(message.id, record.headers, reply)
    } else if (session?.state !== "open") {
      reply.status(record.sessionId === undefined ? 400 : 404, NOT_FOUND)
    } else if (message?.kind === "request") {
      this.request(session, message.id, incoming)
    } else if (message) {
      reply.status(202)
      this.hear(session, message)
    } else if (record.method === "GET") {
      session.stream = reply
      if (reply.doomed) reply.cut()
      reply.stream()
    } else {
      session.state = "deleted"
      for (const fiber of session.running.values()) fiber.interruptUnsafe()
      session.stream?.end()
      reply.status(200)
    }
  }

  private initialize(id: Id, headers: HeaderMap, reply: Reply): void {
    const sessionId = `fake-session-${this.sessions.size + 1}`
    this.sessions.set(sessionId, {
      id: sessionId,
      state: "open",
      headers,
      data: new Map(),
      running: new Map(),
      questions: new Map()
    })
    const result = {
      protocolVersion: LATEST_PROTOCOL_VERSION,
      capabilities: { tools: { listChanged: true } },
      serverInfo: { name: "fake", version: "1.0.0" }
    }
    reply.answer({ id, result }, { "mcp-session-id": sessionId })
  }

  private hear(session: Session, message: Message): void {
    if (isReply(message)) {
      const question = session.questions.get(message.id)
      session.questions.delete(message.id)
      if (question)
        Deferred.doneUnsafe(
          question,
          message.kind === "result" ? Exit.succeed(message.result) : Exit.fail(message.error)
        )
    } else if (message.method === "notifications/cancelled") {
      session.running.get(message.params?.requestId)?.interruptUnsafe()
    }
  }

  private request(session: Session, id: Id, incoming: Incoming): void {
    const { record, reply } = incoming
    const tool = this.tools.get(record.params?.name)
    if (record.method === "ping") {
      reply.answer({ id, result: {} })
    } else if (record.method === "tools/list") {
      reply.answer({
        id,
        result: { tools: [...this.tools.keys()].map((name) => ({ name, inputSchema: { type: "object" } })) }
      })
    } else if (record.method !== "tools/call") {
      reply.answer({ id, error: { code: Code.methodNotFound, message: "Method not found" } })
    } else if (!tool) {
      reply.answer({ id, error: { code: Code.invalidParams, message: `Unknown tool: ${record.params?.name}` } })
    } else {
      record.ran = true
      const fiber = this.supervisor.fork(
        "request",
        Effect.exit(runCallback<string | CallToolResult, never>(() => tool(this.toolInput(session, incoming))))
      )
      session.running.set(id, fiber)
      fiber.addObserver((exit) => {
        session.running.delete(id)
        if (Exit.isSuccess(exit)) reply.answer({ id, result: toResult(exit.value) })
        else reply.cut()
      })
    }
  }

  private toolInput(session: Session, { record: { params, headers }, reply }: Incoming): ToolInput {
    const progressToken = (params?._meta as Params | undefined)?.progressToken
    return {
      args: (params?.arguments ?? {}) as Params,
      sessionId: session.id,
      headers,
      state: session.data,
      progress: (progress) =>
        Effect.sync(() => reply.event({ method: "notifications/progress", params: { ...progress, progressToken } })),
      ask: (method, params) =>
        Effect.suspend(() => {
          const id = ++this.questions
          const question = Deferred.makeUnsafe<unknown, unknown>()
          session.questions.set(id, question)
          reply.event({ id, method, params })
          return Deferred.await(question)
        })
    }
  }
}
