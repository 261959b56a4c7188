/** Checks and decodes what the server answered. */
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Effect, Predicate, Schema } from "effect"
import type { Warn } from "../../../core/internal/warnings.ts"
import type { Params } from "../../../protocol/messages.ts"
import { misfits, type SpecType } from "../../../protocol/specTypes.ts"
import { InvalidResult, ToolError } from "../../../transport/Failures.ts"
import { excerpt, mask } from "../../../transport/internal/secrets.ts"
import type { Attempt } from "./model.ts"
import { salvage } from "./salvage.ts"

export const invalid = (
  { connection }: Attempt,
  reason: InvalidResult["reason"],
  problem: string,
  result?: unknown
): InvalidResult =>
  new InvalidResult({ reason, message: `${connection.poolName}: ${problem}.`, ...(result !== undefined && { result }) })

export const malformed = (attempt: Attempt, problem: string, result: unknown): InvalidResult =>
  invalid(attempt, "malformed", problem, result)

const quote = ({ connection, context }: Attempt, text: string): string =>
  excerpt(mask(text, connection.circumstances(context).secrets))

/** A result that stands in for the real one: a handle of a task, or one of a kind that is unknown here. */
const isPlaceholder = ({ resultType, task, content }: Params): boolean =>
  (resultType ?? "complete") !== "complete" ||
  (Predicate.hasProperty(task, "taskId") && !(Array.isArray(content) && content.length > 0))

/** A result that fits its type goes on as it came, with whatever this SDK does not know yet. Another is salvaged. */
export const checked = (
  attempt: Attempt,
  type: SpecType,
  given: Params,
  warn: Warn
): Effect.Effect<Params, InvalidResult> => {
  const refuse = (problem: string): Effect.Effect<never, InvalidResult> =>
    Effect.fail(malformed(attempt, `${problem}. Assume that the call ran`, given))
  if (isPlaceholder(given))
    return refuse("the reply is not a complete result, but a task or a result of an unknown kind")
  // Some servers leave `content` out beside structured content.
  const whole = type === "CallToolResult" && given.content === undefined ? { ...given, content: [] } : given
  if (misfits(type, whole).length === 0) return Effect.succeed(whole)
  const { result, dropped } = salvage(type, whole)
  const [path] = misfits(type, result)
  if (path)
    return refuse(`the reply is not a valid ${type}${path.length > 0 ? `, at ${excerpt(path.join("."), 80)}` : ""}`)
  const { poolName } = attempt.connection
  if (dropped > 0)
    warn(type, `${poolName}: ${dropped} items of a ${type} are left out, as they lack what they must have.`)
  return Effect.succeed(result)
}

/** Decodes `value`, which is `result` or a part of it, with the call's `schema`, if it has one. */
export const decoded = (attempt: Attempt, result: Params, value: unknown): Effect.Effect<unknown, InvalidResult> => {
  const { schema } = attempt.call.options
  if (!schema) return Effect.succeed(value)
  return Effect.mapError(Schema.decodeUnknownEffect(schema as Schema.Decoder<unknown>)(value), ({ message }) =>
    invalid(
      attempt,
      "schema",
      `the call ran, but its result does not fit the schema: ${quote(attempt, message)}`,
      result
    )
  )
}

const toolError = (attempt: Attempt, result: CallToolResult): ToolError => {
  const tool = String(attempt.call.operation.params?.name ?? "task")
  const text = result.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join(" ")
  const message = `${attempt.connection.poolName}: the tool ${JSON.stringify(tool)} failed: ${quote(attempt, text) || "see its result"}`
  return new ToolError({ reason: "tool", message, tool, result })
}

export const toolResult = (
  attempt: Attempt,
  reply: Params,
  warn: Warn
): Effect.Effect<Params, InvalidResult | ToolError> =>
  Effect.flatMapEager(
    checked(attempt, "CallToolResult", reply, warn),
    (result): Effect.Effect<Params, InvalidResult | ToolError> => {
      if (result.isError) return Effect.fail(toolError(attempt, result as CallToolResult))
      if (!attempt.call.options.schema) return Effect.succeed(result)
      const content = decoded(attempt, result, result.structuredContent)
      return Effect.map(content, (structuredContent) => ({ ...result, structuredContent }))
    }
  )
