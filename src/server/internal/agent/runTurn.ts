/** One call of an agent's tool, from its arguments to its result. */
import type { CallToolResult } from "@modelcontextprotocol/server"
import { Cause, Effect, Option, Predicate } from "effect"
import { runUntilAborted } from "../callbacks.ts"
import type { TurnCaller } from "../turn/caller.ts"
import { errorResult, type PlayTurn, type TurnPlan, textResult } from "../turn/play.ts"
import type { RoundResult } from "../turn/rounds.ts"
import type { Agent, AgentArguments } from "./agent.ts"

/** Run the result in a fiber that only the host's teardown interrupts: see `HostedSession.runHandler`. */
export type RunTurn = (agent: Agent, input: AgentArguments, caller: TurnCaller) => Effect.Effect<RoundResult>

const toResult = (value: unknown): Effect.Effect<CallToolResult> => {
  if (Predicate.isString(value)) return Effect.succeed(textResult(value))
  if (Predicate.isObject(value) && (Array.isArray(value.content) || "structuredContent" in value)) {
    const { content = textResult(JSON.stringify(value.structuredContent)).content } = { content: [], ...value }
    return Effect.succeed({ ...value, content })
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

export const makeRunTurn = (hostName: string, playTurn: PlayTurn): RunTurn => {
  const reportFailure = (agent: Agent, cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult> => {
    const error = Cause.findErrorOption(cause)
    if (Option.isSome(error)) return Effect.succeed(errorResult(error.value))
    const log = Effect.logError(`${hostName}: the agent ${agent.name} failed with a defect.`, cause)
    return Effect.as(log, errorResult("The agent failed unexpectedly."))
  }

  return (agent, { request, conversationId }, caller) => {
    const { name, multiTurn } = agent
    const run: TurnPlan["run"] = (call) =>
      runUntilAborted(() => agent.run({ ...call, request }), call.signal).pipe(
        Effect.flatMap(toResult),
        Effect.catchCause((cause) => reportFailure(agent, cause)),
        Effect.map((result) => (multiTurn ? withId(result, call.conversation.id) : result))
      )
    return playTurn({ name, isExclusive: true, multiTurn, conversationId, run }, caller)
  }
}
