/** Serves an agent over HTTP with no SDK server. The answers are those of the `McpServer` that `AgentServer` gives. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate } from "effect"
import type { BackendFactory } from "../session/registry.ts"
import { type Agent, infoOf, toolOf, validatorOf } from "./agent.ts"
import { type DirectRequest, decode, directBackends, invalidParams } from "./direct.ts"
import { errorResult } from "./play.ts"
import { namesTurn, type RoundResult } from "./rounds.ts"
import type { RunTurn } from "./turn.ts"

/** Structured content that is no object is repeated as text, and before 2026-07-28 it must be wrapped in an object. */
const forEra = (result: Sdk.CallToolResult, isModern: boolean): Sdk.CallToolResult => {
  const { content, structuredContent: value } = result
  if (!isModern && result.resultType === "input_required") return errorResult("The agent asked for input, and cannot.")
  if (value === undefined || (Predicate.isObject(value) && !("toJSON" in value))) return result
  const hasText = content.some(({ type }) => type === "text")
  return {
    ...result,
    content: hasText ? content : [...content, { type: "text", text: JSON.stringify(value) }],
    structuredContent: isModern ? value : { result: value }
  }
}

/**
 * `sdk` serves the rest with the agent's `McpServer`: a transport given to `connect`, and in revision 2026-07-28 a
 * subscription, a notification, or a POST whose envelope or headers are wrong.
 */
export const agentBackends = (agent: Agent, runTurn: RunTurn, sdk: BackendFactory): BackendFactory => {
  const { CallToolRequest, CallToolResult, ListToolsRequest } = Sdk.specTypeSchemas
  const tools = [toolOf(agent)]

  const callTool = Effect.fnUntraced(function* ({ message, isModern, detach }: DirectRequest) {
    const { params } = yield* decode(CallToolRequest, message, "tools/call request")
    if (params.name !== agent.name) return yield* invalidParams(`Tool ${params.name} not found`)
    const input = validatorOf(agent)["~standard"].validate(params.arguments ?? {})
    if (!("value" in input)) {
      const issues = "issues" in input && input.issues.map(({ message }) => message).join(", ")
      return errorResult(`Input validation error: Invalid arguments for tool ${agent.name}: ${issues}`)
    }
    const result: RoundResult = yield* detach((caller) =>
      Effect.catchDefect(runTurn(agent, input.value, caller), (defect) => Effect.succeed(errorResult(defect)))
    )
    if (isModern && namesTurn(result.requestState)) return result
    return forEra(yield* decode(CallToolResult, result, "tools/call result"), isModern)
  })

  const direct = directBackends({
    serverInfo: infoOf(agent),
    capabilities: { tools: { listChanged: true } },
    answer: (request) => {
      const { message } = request
      if (message.method === "tools/call") return callTool(request)
      if (message.method !== "tools/list") return undefined
      return Effect.as(decode(ListToolsRequest, message, "params for tools/list"), { tools })
    }
  })

  return {
    legacyHttp: (session) => Effect.sync(() => direct.legacy(session)),
    modernHttp: (session, http, post) =>
      post.isWellFormedRequest ? Effect.succeed(direct.modern(session)) : sdk.modernHttp(session, http, post),
    transport: sdk.transport
  }
}
