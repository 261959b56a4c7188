/** One call through `typed`: encode the arguments, call, and decode the result or the declared failure. */
import type { CallToolResult } from "@modelcontextprotocol/client"
import { Effect, Ref, type Schema } from "effect"
import type * as Tool from "effect/ai/Tool"
import type { Session } from "../../client/Session.ts"
import { type Convert, decoderOf, encoderOf, formOf, type ResultForm } from "../../protocol/toolFormat.ts"
import { InvalidResult, RequestError, type ToolError } from "../../transport/Failures.ts"
import { excerpt } from "../../transport/internal/secrets.ts"
import { conversationIdOf, failureReadings, successReadings } from "./typedResult.ts"

interface TypedSettings {
  readonly prefix: string
  readonly conversationId: Ref.Ref<string | undefined> | undefined
}

interface Codecs {
  readonly form: ResultForm
  readonly encodeArguments: Convert
  readonly decodeSuccess: Convert
  /** Drops no property, since the content blocks would then fit any list of objects whose members are optional. */
  readonly decodeBlocks: Convert
  readonly decodeFailure: Convert
}

/** Derived on a tool's first call, and kept: a program may call `typed` for every request that it serves. */
const derived = new WeakMap<Tool.Any, Codecs>()

const codecsOf = (tool: Tool.Any): Codecs => {
  const codecs = derived.get(tool) ?? {
    form: formOf(tool.successSchema),
    encodeArguments: encoderOf(tool.parametersSchema),
    decodeSuccess: decoderOf(tool.successSchema),
    decodeBlocks: decoderOf(tool.successSchema, true),
    decodeFailure: decoderOf(tool.failureSchema)
  }
  derived.set(tool, codecs)
  return codecs
}

/** Gives the first of the readings that fits. If none does, fails with what was wrong with the first. */
const firstFit = (
  decode: Convert,
  [first, ...rest]: ReadonlyArray<unknown>
): Effect.Effect<unknown, Schema.SchemaError> =>
  Effect.catch(decode(first), (error) =>
    rest.length > 0 ? Effect.mapError(firstFit(decode, rest), () => error) : Effect.fail(error)
  )

const badArguments = (name: string, error: Schema.SchemaError): RequestError => {
  const message = `The arguments of the tool ${JSON.stringify(name)} do not fit its schema, so it was not called: ${excerpt(error.message)}`
  return new RequestError({ reason: "arguments", message })
}

const badResult = (name: string, result: CallToolResult, error: Schema.SchemaError): InvalidResult => {
  const message = `The tool ${JSON.stringify(name)} ran, but its result does not fit the schema: ${excerpt(error.message)}`
  return new InvalidResult({ reason: "schema", message, result })
}

/** The declared failure that the error holds, or else the error itself. */
const failureIn = (error: ToolError, decode: Convert): Effect.Effect<unknown> => {
  const readings = failureReadings(error.result)
  return readings.length > 0 ? Effect.orElseSucceed(firstFit(decode, readings), () => error) : Effect.succeed(error)
}

export const callTyped = Effect.fnUntraced(function* (
  session: Pick<Session, "callTool">,
  tool: Tool.Any,
  { prefix, conversationId }: TypedSettings,
  args: unknown,
  options: Session.CallOptions | undefined
): Effect.fn.Return<unknown, unknown> {
  const name = prefix + tool.name
  const { form, encodeArguments, decodeSuccess, decodeBlocks, decodeFailure } = codecsOf(tool)
  const idIn = (result: CallToolResult) => conversationIdOf(result, conversationId !== undefined)
  const follow = (result: CallToolResult): Effect.Effect<void> => {
    const id = idIn(result)
    return conversationId && id !== undefined ? Ref.set(conversationId, id) : Effect.void
  }

  const json = (yield* Effect.mapError(encodeArguments(args ?? {}), (error) => badArguments(name, error))) as object
  const id = conversationId && (yield* Ref.get(conversationId))
  const called = session.callTool(name, id === undefined ? json : { ...json, conversationId: id }, options)
  const result = yield* Effect.catchTag(called, "ToolError", (error) =>
    Effect.andThen(follow(error.result), Effect.flip(failureIn(error, decodeFailure)))
  )
  yield* follow(result)
  const decode: Convert = (reading) => (reading === result.content ? decodeBlocks : decodeSuccess)(reading)
  const value = firstFit(decode, successReadings(result, form, idIn(result) !== undefined))
  return yield* Effect.mapError(value, (error) => badResult(name, result, error))
})
