/** What a fake offers, in either era: its own tools, and a catalog that it serves with the host's own code. */
import type { CallToolResult, Tool as McpTool, RequestMeta, Result } from "@modelcontextprotocol/server"
import { Cause, Effect, Exit } from "effect"
import { runCallback } from "../../core/internal/callback.ts"
import type { Supervisor } from "../../core/internal/supervisor.ts"
import type { Params } from "../../protocol/messages.ts"
import type { Conversation, Conversations } from "../../server/Conversations.ts"
import type { HostError } from "../../server/HostError.ts"
import { NOT_FOUND, type ServerDescription } from "../../server/internal/backend/answers.ts"
import { fail } from "../../server/internal/failures.ts"
import type { TaskPolicy } from "../../server/internal/tasks/options.ts"
import { withTasks } from "../../server/internal/tasks/wire.ts"
import { byJsonSchema, type ReadArguments } from "../../server/internal/toolkit/arguments.ts"
import type { Catalog } from "../../server/internal/toolkit/catalog.ts"
import { answerFrom } from "../../server/internal/toolkit/methods.ts"
import { DEFECT_RESULT, invalidArgumentsResult } from "../../server/internal/toolkit/results.ts"
import type { Runner } from "../../server/internal/toolkit/runner.ts"
import type { ServedTool } from "../../server/internal/toolkit/tool.ts"
import type { Answer } from "../../server/internal/turn/direct.ts"
import { awaitAnswer, ELICIT, noAnswer, TurnQuestions, withId } from "../../server/internal/turn/elicitation.ts"
import { type Call, errorResult, nextTurnOf, progressOf, type TurnPlan } from "../../server/internal/turn/play.ts"
import type { Question } from "../../server/Turn.ts"
import type { Tool, ToolDefinition, ToolInput } from "../types.ts"
import type { ToolCall } from "./call.ts"
import { FakeConversation } from "./conversations.ts"
import type { FakeTasks } from "./tasks.ts"

/** The client's side of a call: its session, or in revision 2026-07-28 the one request. */
export interface FakeConnection {
  /** Empty in revision 2026-07-28. */
  readonly id: string
  readonly toolState: Map<string, unknown>
  readonly conversation: FakeConversation
  /** What the client has declared as its `elicitation` capability. */
  readonly elicitation: unknown
}

/** What `FakeServer.tool` was told about each tool that it gave. */
export const definitions = new WeakMap<object, ToolDefinition>()

const toResult = (exit: Exit.Exit<string | CallToolResult, unknown>): CallToolResult => {
  if (Exit.isFailure(exit))
    return { isError: true, content: [{ type: "text", text: String(Cause.squash(exit.cause)) }] }
  return typeof exit.value === "string" ? { content: [{ type: "text", text: exit.value }] } : exit.value
}

interface OwnTool {
  readonly tool: Tool
  readonly readArguments: ReadArguments
}

const runTool = (
  name: string,
  { tool, readArguments }: OwnTool,
  call: ToolCall,
  connection: FakeConnection
): Answer => {
  const { record } = call.request
  const input: ToolInput = {
    args: (record.params?.arguments ?? {}) as Params,
    sessionId: connection.id,
    headers: record.headers,
    state: connection.toolState,
    progress: (progress) =>
      Effect.sync(() =>
        call.notify({
          method: "notifications/progress",
          params: { ...progress, progressToken: call.meta.progressToken }
        })
      ),
    ask: call.ask
  }
  const answer = Effect.matchEffect(readArguments(input.args), {
    onFailure: (problem) => Effect.succeed(invalidArgumentsResult(name, problem)),
    onSuccess: () => {
      record.ran = true
      return Effect.map(Effect.exit(Effect.scoped(runCallback(() => tool(input)))), toResult)
    }
  })
  return Effect.catchDefect(answer, (defect) => {
    const message = `FakeServer: the inputSchema of the tool ${JSON.stringify(name)} is not valid.`
    return Effect.as(Effect.logError(message, Cause.die(defect)), DEFECT_RESULT)
  })
}

const callOf = (call: ToolCall, conversation: Conversation, elicit: Call["elicit"]): Call => ({
  conversation,
  elicit,
  signal: call.signal,
  progress: progressOf(() => ({ _meta: call.meta as RequestMeta, notify: call.notify }))
})

export class FakeBackend {
  private readonly ownDescription: ServerDescription
  private readonly tasks: FakeTasks
  private readonly catalog: Catalog & { readonly tools: Map<string, ServedTool> }
  private readonly ownTools = new Map<unknown, OwnTool>()
  private readonly isModern: boolean
  private readonly callbacks: Conversations
  private readonly supervisor: Supervisor
  private readonly conversations: Array<FakeConversation> = []
  /** The conversations of `multiTurn`, which clients name by id. */
  private readonly named = new Map<string, FakeConversation>()

  constructor(catalog: Catalog, isModern: boolean, callbacks: Conversations, tasks: FakeTasks, supervisor: Supervisor) {
    const { serverInfo, instructions, capabilities } = catalog
    const resources = capabilities.resources && { resources: { subscribe: true } }
    this.tasks = tasks
    this.ownDescription = {
      serverInfo,
      instructions,
      capabilities: { ...capabilities, tools: { listChanged: true }, ...resources }
    }
    this.catalog = { ...catalog, tools: new Map(catalog.tools) }
    this.isModern = isModern
    this.callbacks = callbacks
    this.supervisor = supervisor
  }

  get description(): ServerDescription {
    const { ownDescription: own } = this
    return this.hasTasks ? { ...own, capabilities: withTasks(own.capabilities, this.isModern) } : own
  }

  /** Adds a tool, or puts it in the place of the one with that name. Without `tool`, removes that one. Throws for a bad schema. */
  setTool(name: string, tool: Tool | undefined): void {
    const schema = tool && definitions.get(tool)?.inputSchema
    if (tool) this.ownTools.set(name, { tool, readArguments: schema ? byJsonSchema(schema) : Effect.succeed })
    else this.ownTools.delete(name)
    this.catalog.tools.delete(name)
  }

  newConversation(): FakeConversation {
    const id = `fake-conversation-${this.conversations.length + 1}`
    const conversation = new FakeConversation(id, this.callbacks, this.supervisor)
    this.conversations.push(conversation)
    return conversation
  }

  endConversations(): void {
    for (const conversation of this.conversations) conversation.end()
  }

  get closeConversations(): Effect.Effect<void> {
    return Effect.suspend(() => Effect.forEach(this.conversations, ({ close }) => close, { discard: true }))
  }

  answer(call: ToolCall, connection: FakeConnection): Answer {
    const answerPlainly = (given: ToolCall): Answer => this.answerPlainly(given, connection)
    if (!this.hasTasks) return answerPlainly(call)
    const { isModern, policy } = this
    return this.tasks.answer(call, { isModern, policy, conversation: connection.conversation, answerPlainly })
  }

  private readonly policy: TaskPolicy = (name) => {
    const own = this.ownTools.get(name)
    if (!own && !this.catalog.tools.has(name as string)) return undefined
    return this.tasks.optionsFor(name, own && definitions.get(own.tool)?.execution?.taskSupport)
  }

  private get hasTasks(): boolean {
    return this.tasks.options !== undefined || [...this.ownTools.keys()].some(this.policy)
  }

  private answerPlainly(call: ToolCall, connection: FakeConnection): Answer {
    const { method, params } = call.request.record
    const ownTool = method === "tools/call" && this.ownTools.get(params?.name)
    if (ownTool) return runTool(String(params?.name), ownTool, call, connection)
    if (method === "tools/list") return Effect.succeed<Result>({ tools: this.listTools() })
    const message = { method, ...(params && { params }) }
    return answerFrom(this.catalog, message, this.runnerOf(call, connection)) ?? Effect.fail(NOT_FOUND)
  }

  private listTools(): Array<McpTool> {
    const own = [...this.ownTools].map(([name, { tool }]) => {
      const { inputSchema = { type: "object" }, ...rest } = definitions.get(tool) ?? {}
      return { name, inputSchema, ...rest } as McpTool
    })
    return [...[...this.catalog.tools.values()].map(({ definition }) => definition), ...own]
  }

  private runnerOf(call: ToolCall, connection: FakeConnection): Runner {
    return {
      isModern: this.isModern,
      play: (plan) => Effect.catch(this.play(plan, call, connection), (error) => Effect.succeed(errorResult(error))),
      use: (run) => connection.conversation.use((loaded) => run(callOf(call, loaded, () => noAnswer("unsupported"))))
    }
  }

  private play(plan: TurnPlan, call: ToolCall, connection: FakeConnection): Effect.Effect<CallToolResult, HostError> {
    const conversation = plan.multiTurn ? this.conversationNamed(plan.conversationId) : connection.conversation
    if (!conversation) return fail("gone")
    const send = (question: Question) => call.ask(ELICIT, this.isModern ? question : withId(question))
    const { elicit, end } = new TurnQuestions(
      connection.elicitation,
      (question) => awaitAnswer(send(question)),
      call.signal
    )
    const onStart = (): void => {
      call.request.record.ran = true
    }
    const played = conversation.use((loaded) => Effect.ensuring(plan.run(callOf(call, loaded, elicit), onStart), end))
    return Effect.flatMap(plan.isExclusive ? conversation.lock.withPermit(played) : played, (result) => {
      const next = nextTurnOf(result)
      return next ? this.play(next, call, connection) : Effect.succeed(result)
    })
  }

  private conversationNamed(id: string | undefined): FakeConversation | undefined {
    if (id) return this.named.get(id)
    const created = this.newConversation()
    this.named.set(created.id, created)
    return created
  }
}
