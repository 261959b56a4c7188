/** An agent, and the one tool as which clients see it. */
import { fromJsonSchema, type Implementation, type Tool } from "@modelcontextprotocol/server"
import type { Result } from "effect"
import type { InvalidConfig } from "../../../core/Errors.ts"
import type { CallbackResult } from "../../../core/internal/callback.ts"
import type { Turn } from "../../Turn.ts"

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

/** The agent behind each factory that `AgentServer.make` gave, or why its options were refused. */
export const agents = new WeakMap<object, Result.Result<Agent, InvalidConfig>>()

const request = { type: "string", description: "What to ask the agent." } as const
const conversationId = {
  type: "string",
  description: "Continues the conversation that an earlier answer named. Leave it out to start a new one."
} as const
const compiled = new Map<boolean, ReturnType<typeof fromJsonSchema<AgentArguments>>>()

const schemaOf = ({ multiTurn }: Agent) => {
  const properties = multiTurn ? { request, conversationId } : { request }
  return { type: "object", properties, required: ["request"] } satisfies Tool["inputSchema"]
}

export const infoOf = ({ name }: Agent): Implementation => ({ name, version: "1.0.0" })

export const toolOf = (agent: Agent): Tool & { readonly description: string } => {
  const { name, description = `Sends a request to the agent ${name}.` } = agent
  return { name, description, inputSchema: schemaOf(agent) }
}

/** Compiled once, since the SDK's validator keeps every schema that it is given. */
export const validatorOf = (agent: Agent): ReturnType<typeof fromJsonSchema<AgentArguments>> => {
  const validator = compiled.get(agent.multiTurn) ?? fromJsonSchema<AgentArguments>(schemaOf(agent))
  compiled.set(agent.multiTurn, validator)
  return validator
}
