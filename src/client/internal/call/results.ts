/** Checks and decodes what the server answered. */
import { type CallToolResult, specTypeSchemas } from "@modelcontextprotocol/client"
import { Effect, Predicate, Schema } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { InvalidResult, ToolError } from "../../../transport/Failures.ts"
import { excerpt, mask } from "../../../transport/internal/secrets.ts"
import type { Attempt, SpecType } from "./model.ts"

export const invalid = ({ connection }: Attempt, reason: InvalidResult["reason"], problem: string): InvalidResult =>
  new InvalidResult({ reason, message: `${connection.poolName}: ${problem}.` })

export const malformed = (attempt: Attempt, problem: string): InvalidResult => invalid(attempt, "malformed", problem)

const quote = ({ connection, context }: Attempt, text: string): string =>
  excerpt(mask(text, connection.circumstances(context).secrets))

/** The result goes on as it came, with whatever this SDK does not know yet. */
export const checked = (attempt: Attempt, type: SpecType, result: Params): Effect.Effect<Params, InvalidResult> => {
  const [issue] = specTypeSchemas[type]["~standard"].validate(result).issues ?? []
  if (!issue) return Effect.succeed(result)
  const steps = issue.path?.map((step) => String(Predicate.isObject(step) ? step.key : step)) ?? []
  const path = excerpt(steps.join("."), 80)
  const problem = `the reply is not a valid ${type}${path && `, at ${path}`}. Assume that the call ran`
  return Effect.fail(malformed(attempt, problem))
}

/** Decodes with the call's `schema`, if it has one. */
export const decoded = (attempt: Attempt, value: unknown): Effect.Effect<unknown, InvalidResult> => {
  const { schema } = attempt.call.options
  if (!schema) return Effect.succeed(value)
  return Effect.mapError(Schema.decodeUnknownEffect(schema as Schema.Decoder<unknown>)(value), ({ message }) =>
    invalid(attempt, "schema", `the call ran, but its result does not fit the schema: ${quote(attempt, message)}`)
  )
}

const toolError = (attempt: Attempt, result: CallToolResult): ToolError => {
  const tool = String(attempt.call.operation.params?.name)
  const text = result.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join(" ")
  const message = `${attempt.connection.poolName}: the tool ${JSON.stringify(tool)} failed: ${quote(attempt, text) || "see its result"}`
  return new ToolError({ reason: "tool", message, tool, result })
}

export const toolResult = Effect.fnUntraced(function* (attempt: Attempt, reply: Params) {
  const isPartial = reply.content === undefined && reply.resultType !== undefined
  if (isPartial) return yield* malformed(attempt, "the reply is not a complete result. Assume that the call ran")
  // Some servers leave `content` out beside structured content.
  const whole = reply.content === undefined ? { ...reply, content: [] } : reply
  const result = (yield* checked(attempt, "CallToolResult", whole)) as CallToolResult
  if (result.isError) return yield* toolError(attempt, result)
  if (!attempt.call.options.schema) return result
  return { ...result, structuredContent: yield* decoded(attempt, result.structuredContent) }
})
