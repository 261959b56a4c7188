import { type CallToolResult, fromJsonSchema, type ServerContext } from "@modelcontextprotocol/server"
import { Cause, Effect, Exit, Option, Predicate } from "effect"
import type { Turn } from "../AgentServer.ts"
import type { Conversation } from "../Conversations.ts"
import type { HostError } from "../HostError.ts"
import type { HostConnection } from "./connection.ts"
import { isTransient } from "./failures.ts"
import type { Resident } from "./resident.ts"
import { requireOwners } from "./settings.ts"
import { type Outcome, settle } from "./settle.ts"

export interface Agent {
  readonly name: string
  readonly multiTurn: boolean
  readonly run: (turn: Turn) => Outcome<unknown>
}

interface Input {
  readonly request: string
  readonly conversationId?: string
}

const request = { type: "string", description: "What to ask the agent." } as const
const conversationId = {
  type: "string",
  description: "Continues the conversation that an earlier answer named. Leave it out to start a new one."
} as const
const schemas = new Map<boolean, ReturnType<typeof fromJsonSchema<Input>>>()

/** Compiled once, since the SDK's validator keeps every schema that it is given. */
export const inputSchemaOf = ({ multiTurn }: Agent): ReturnType<typeof fromJsonSchema<Input>> => {
  const properties = multiTurn ? { request, conversationId } : { request }
  const schema = schemas.get(multiTurn) ?? fromJsonSchema<Input>({ type: "object", properties, required: ["request"] })
  schemas.set(multiTurn, schema)
  return schema
}

const textResult = (text: string): CallToolResult => ({ content: [{ type: "text", text }] })

const errorResult = (error: unknown): CallToolResult => {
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

const progressOf = ({ mcpReq }: ServerContext): Turn["progress"] => {
  const progressToken = mcpReq._meta?.progressToken
  let last = 0
  return (report) =>
    Effect.suspend(() => {
      if (progressToken === undefined) return Effect.void
      const given = Predicate.isString(report) ? { message: report } : report
      last = ("progress" in given ? given.progress : undefined) ?? last + 1
      const params = { ...given, progressToken, progress: last }
      return Effect.ignore(settle(() => mcpReq.notify({ method: "notifications/progress", params })))
    })
}

/** One call of the agent's tool. */
export const answer = (
  agent: Agent,
  connection: HostConnection,
  input: Input,
  context: ServerContext
): Effect.Effect<CallToolResult> => {
  const { named, ledger } = connection.home
  const call = connection.calls.get(context.mcpReq.id)
  let started = false

  const failed = (cause: Cause.Cause<unknown>): Effect.Effect<CallToolResult> =>
    Option.match(Cause.findErrorOption(cause), {
      onSome: (error) => Effect.succeed(errorResult(error)),
      onNone: () =>
        Effect.as(
          Effect.logError(`${ledger.settings.name}: the agent ${agent.name} failed with a defect.`, cause),
          errorResult("The agent failed unexpectedly.")
        )
    })

  const run = (conversation: Conversation, signal: AbortSignal): Effect.Effect<CallToolResult> => {
    started = true
    const turn = { request: input.request, conversation, signal, progress: progressOf(context) }
    const result = settle(() => agent.run(turn), signal).pipe(Effect.flatMap(toResult), Effect.catchCause(failed))
    return agent.multiTurn ? Effect.map(result, (result) => withId(result, conversation.id)) : result
  }

  const use = { turn: true, signal: context.mcpReq.signal, run }
  const arrival = { kind: "conversation", principal: connection.principal, open: () => Effect.void } as const
  /** Nobody has its id yet, so one that never got as far as a turn is of no use. */
  const begin = (resident: Resident): Effect.Effect<CallToolResult, HostError> =>
    Effect.onExit(resident.tenant.use(use), (exit) =>
      Exit.isSuccess(exit)
        ? Effect.void
        : Effect.map(Effect.ignore(resident.tenant.end), () => resident.close("closed"))
    )
  const { conversationId: id } = input
  const turn = !agent.multiTurn
    ? connection.resident.use(use)
    : Effect.andThen(
        // Checked here too, for a factory that wraps this one and so hides it from the host.
        connection.principal === undefined ? Effect.orDie(requireOwners(ledger.settings, "multiTurn")) : Effect.void,
        id ? named.visit(id, arrival, ({ tenant }) => tenant.use(use)) : named.admit(arrival, begin)
      )

  const answered = Effect.catch(turn, (error) => {
    if (call && !started && isTransient(error)) call.refusal = error
    return Effect.succeed(errorResult(error))
  })
  return call?.span ? Effect.withParentSpan(answered, call.span, { captureStackTrace: false }) : answered
}
