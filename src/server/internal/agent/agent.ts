/** An agent, and the one tool as which clients see it. */
import { fromJsonSchema, type Implementation, type Tool } from "@modelcontextprotocol/server"
import { Predicate } from "effect"
import type { CallbackResult } from "../../../core/internal/callback.ts"
import type { Turn } from "../../Turn.ts"
import type { TaskOptions } from "../tasks/options.ts"

export interface Agent {
  readonly name: string
  readonly description: string | undefined
  readonly multiTurn: boolean
  readonly task: TaskOptions | undefined
  readonly run: (turn: Turn) => CallbackResult<unknown>
}

export interface AgentArguments {
  readonly request: string
  readonly conversationId?: string
}

type Validator = ReturnType<typeof fromJsonSchema<AgentArguments>>

const request = { type: "string", description: "What to ask the agent." } as const
export const conversationId = {
  type: "string",
  description: "Continues the conversation that an earlier answer named. Leave it out to start a new one."
} as const
const compiled = new Map<boolean, Validator>()

const schemaOf = ({ multiTurn }: Agent) => {
  const properties = multiTurn ? { request, conversationId } : { request }
  return { type: "object", properties, required: ["request"] } satisfies Tool["inputSchema"]
}

export const infoOf = ({ name }: Agent): Implementation => ({ name, version: "1.0.0" })

export const toolOf = (agent: Agent): Tool & { readonly description: string } => {
  const { name, description = `Sends a request to the agent ${name}.` } = agent
  return { name, description, inputSchema: schemaOf(agent) }
}

/** A framework in strict mode makes every argument required, so its model sends `null` for one that it leaves out. */
const withoutNullId = (input: unknown): unknown => {
  if (!Predicate.isObject(input) || input.conversationId !== null) return input
  const { conversationId: _, ...rest } = input
  return rest
}

const compile = (agent: Agent): Validator => {
  const strict = fromJsonSchema<AgentArguments>(schemaOf(agent))["~standard"]
  return { "~standard": { ...strict, validate: (input) => strict.validate(withoutNullId(input)) } }
}

/** Compiled once, since the SDK's validator keeps every schema that it is given. */
export const validatorOf = (agent: Agent): Validator => {
  const validator = compiled.get(agent.multiTurn) ?? compile(agent)
  compiled.set(agent.multiTurn, validator)
  return validator
}
