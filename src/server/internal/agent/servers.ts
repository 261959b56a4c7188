/** An agent as a server with one tool: served directly, or as an SDK server for a factory that wraps it. */
import { fromJsonSchema, type Implementation, McpServer } from "@modelcontextprotocol/server"
import { Effect, type Result } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import type { ToolServer } from "../backend/tools.ts"
import { type HandlerContext, runAsPromise } from "../session/connection.ts"
import { type Agent, type AgentArguments, errorResult, runTurn, type TurnCaller } from "./turn.ts"

/** The agent behind each factory that `AgentServer.make` gave, or why its options were refused. */
export const agents = new WeakMap<object, Result.Result<Agent, InvalidConfig>>()

const request = { type: "string", description: "What to ask the agent." } as const
const conversationId = {
  type: "string",
  description: "Continues the conversation that an earlier answer named. Leave it out to start a new one."
} as const
const compiled = new Map<boolean, ReturnType<typeof fromJsonSchema<AgentArguments>>>()

export const infoOf = ({ name }: Agent): Implementation => ({ name, version: "1.0.0" })

const toolOf = ({ name, description = `Sends a request to the agent ${name}.`, multiTurn }: Agent) => {
  const properties = multiTurn ? { request, conversationId } : { request }
  return { name, description, inputSchema: { type: "object" as const, properties, required: ["request"] } }
}

/** Compiled once, since the SDK's validator keeps every schema that it is given. */
const validatorOf = (agent: Agent): ReturnType<typeof fromJsonSchema<AgentArguments>> => {
  const validator = compiled.get(agent.multiTurn) ?? fromJsonSchema<AgentArguments>(toolOf(agent).inputSchema)
  compiled.set(agent.multiTurn, validator)
  return validator
}

export const toolServerOf = (agent: Agent, context: HandlerContext): ToolServer => ({
  info: infoOf(agent),
  tools: [toolOf(agent)],
  call: (params, request) =>
    Effect.callback((resume, cancellation) => {
      const checked = validatorOf(agent)["~standard"].validate(params.arguments ?? {})
      if (!("value" in checked)) {
        const issues = "issues" in checked && checked.issues.map(({ message }) => message).join(", ")
        const message = `Input validation error: Invalid arguments for tool ${agent.name}: ${issues}`
        return resume(Effect.succeed(errorResult(message)))
      }
      const notify: TurnCaller["notify"] = (notification) => request.send({ jsonrpc: "2.0", ...notification })
      const caller = { request, cancellation, progressToken: params._meta?.progressToken, notify }
      // Interrupting the request aborts `cancellation`. The turn has a fiber of its own, which waits for it to settle.
      context.supervisor.fork("handler", runTurn(agent, context, checked.value, caller)).addObserver(resume)
    })
})

export const sdkServerOf = (agent: Agent, context: HandlerContext): McpServer => {
  const server = new McpServer(infoOf(agent))
  const { name, description } = toolOf(agent)
  server.registerTool(name, { description, inputSchema: validatorOf(agent) }, (input, { mcpReq }) => {
    const { id, signal: cancellation, _meta, notify } = mcpReq
    const caller = {
      request: context.session.requests.get(id),
      cancellation,
      progressToken: _meta?.progressToken,
      notify
    }
    return runAsPromise(context.supervisor, runTurn(agent, context, input, caller))
  })
  return server
}
