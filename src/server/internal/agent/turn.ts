/** One call of an agent's tool, from its arguments to its result. */
import type { CallToolResult, ProgressToken } from "@modelcontextprotocol/server"
import { Cause, Effect, Option, Predicate } from "effect"
import { type CallbackResult, runCallback } from "../../../core/internal/callback.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { Conversation } from "../../Conversations.ts"
import type { Turn } from "../../Turn.ts"
import type { InboundRequest } from "../backend/backend.ts"
import { runHandler } from "../callbacks.ts"
import { isTransient } from "../failures.ts"
import type { HandlerContext } from "../session/connection.ts"

export interface Agent {
  readonly name: string
  readonly description: string | undefined
  readonly multiTurn: boolean
  readonly run: (turn: Turn) => CallbackResult<unknown>
}

export interface AgentArguments {
  readonly request: string
  readonly conversationId?: string
}

/** The client's side of a turn. */
export interface TurnCaller {
  /** Absent if the request has ended already. */
  readonly request: InboundRequest | undefined
  readonly cancellation: AbortSignal
  readonly progressToken: ProgressToken | undefined
  readonly notify: (notification: { readonly method: string; readonly params: Params }) => void | Promise<void>
}

const textResult = (text: string): CallToolResult => ({ content: [{ type: "text", text }] })

export const errorResult = (error: unknown): CallToolResult => {
  const message = Predicate.hasProperty(error, "message") && error.message ? error.message : error
  return { ...textResult(String(message)), isError: true }
}

const toResult = (value: unknown): Effect.Effect<CallToolResult> => {
  if (Predicate.isString(value)) return Effect.succeed(textResult(value))
  if (Predicate.isObject(value) && (Array.isArray(value.content) || "structuredContent" in value)) {
    return Effect.succeed({ content: [], ...value })
  }
  return Effect.die(new TypeError("run must give a string or a tool result."))
}

/** Some clients show a model only the text, and some only the structured content. So each has the answer and the id. */
const withId = (result: CallToolResult, id: string): CallToolResult => {
  const { content, structuredContent } = result
  const text = content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n")
  const rest = Predicate.isObject(structuredContent) ? structuredContent : { result: structuredContent ?? text }
  return {
    ...result,
    content: [...content, { type: "text", text: `conversationId: ${id}` }],
    structuredContent: { ...rest, conversationId: id }
  }
}

const progressOf = ({ progressToken, notify }: TurnCaller): Turn["progress"] => {
  let last = 0
  return (report) =>
    Effect.suspend(() => {
      if (progressToken === undefined) return Effect.void
      const given = Predicate.isString(report) ? { message: report } : report
      last = ("progress" in given ? given.progress : undefined) ?? last + 1
      const params = { ...given, progressToken, progress: last }
      return Effect.ignore(runCallback(() => notify({ method: "notifications/progress", params })))
    })
}

/** Run it in a fiber that only the host's teardown interrupts: see `HostedSession.runHandler`. */
export const runTurn = (
  agent: Agent,
  { hostName, session, named }: HandlerContext,
  { request: text, conversationId }: AgentArguments,
  caller: TurnCaller
): Effect.Effect<CallToolResult> => {
  const { request, cancellation } = caller
  let hasStarted = false

  const reportFailure = (cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult> => {
    const error = Cause.findErrorOption(cause)
    if (Option.isSome(error)) return Effect.succeed(errorResult(error.value))
    const log = Effect.logError(`${hostName}: the agent ${agent.name} failed with a defect.`, cause)
    return Effect.as(log, errorResult("The agent failed unexpectedly."))
  }

  const run = (conversation: Conversation, signal: AbortSignal): Effect.Effect<CallToolResult> => {
    hasStarted = true
    const turn = { request: text, conversation, signal, progress: progressOf(caller) }
    const result = runHandler(() => agent.run(turn), signal).pipe(
      Effect.flatMap(toResult),
      Effect.catchCause(reportFailure)
    )
    return agent.multiTurn ? Effect.map(result, (result) => withId(result, conversation.id)) : result
  }

  const handler = { isTurn: true, run }
  const turn = agent.multiTurn
    ? named.runHandler(conversationId, session.principal, handler, cancellation)
    : session.runHandler(handler, cancellation)
  const answered = Effect.catch(turn, (error) => {
    if (request && !hasStarted && isTransient(error)) request.refusal = error
    return Effect.succeed(errorResult(error))
  })
  return request?.span ? Effect.withParentSpan(answered, request.span, { captureStackTrace: false }) : answered
}
