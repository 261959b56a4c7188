/** Serves an agent over HTTP with no SDK server. The answers are those of the `McpServer` that `AgentServer` gives. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { answerUnlessRequest } from "../http/modernPost.ts"
import type { BackendFactory } from "../session/registry.ts"
import { isHandle } from "../tasks/wire.ts"
import { type DirectRequest, decode, directBackends, invalidParams } from "../turn/direct.ts"
import { forEra } from "../turn/eras.ts"
import { errorResult } from "../turn/play.ts"
import { namesTurn, type RoundResult } from "../turn/rounds.ts"
import { type Agent, infoOf, toolOf, validatorOf } from "./agent.ts"
import type { RunTurn } from "./runTurn.ts"

/**
 * `sdk` serves the rest with the agent's `McpServer`: a transport given to `connect`, and in revision 2026-07-28 a
 * subscription, a notification, or a POST whose envelope or headers are wrong. That server has no tasks, so for an
 * agent with `task` it serves only the POSTs that hold no request.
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
    if (isHandle(result) || (isModern && namesTurn(result.requestState))) return result
    const checked = yield* decode(CallToolResult, result, "tools/call result")
    if (!isModern && checked.resultType === "input_required")
      return errorResult("The agent asked for input, and cannot.")
    return forEra(checked, isModern)
  })

  const direct = directBackends({
    serverInfo: infoOf(agent),
    capabilities: { tools: { listChanged: true } },
    task: agent.task,
    answer: (request) => {
      const { message } = request
      if (message.method === "tools/call") return callTool(request)
      if (message.method !== "tools/list") return undefined
      return Effect.as(decode(ListToolsRequest, message, "params for tools/list"), { tools })
    }
  })

  return {
    legacyHttp: (session) => Effect.sync(() => direct.legacy(session)),
    modernHttp: (session, http, post) => {
      if (post.isWellFormedRequest) return Effect.succeed(direct.modern(session))
      if (!agent.task || post.messages.length === 0) return sdk.modernHttp(session, http, post)
      const precheck = (): Effect.Effect<void> => Effect.sync(() => answerUnlessRequest(http, post.body))
      return Effect.succeed({ ...direct.modern(session), precheck })
    },
    transport: agent.task ? (session) => Effect.sync(() => direct.either(session)) : sdk.transport
  }
}
