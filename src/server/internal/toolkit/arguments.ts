/** Checks a call's arguments before anything runs. A failure is text from which a model can mend them. */
import type { JsonSchemaType } from "@modelcontextprotocol/server"
import { CfWorkerJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker"
import { Effect, type JsonSchema } from "effect"
import * as Tool from "effect/ai/Tool"
import type { Params } from "../../../protocol/messages.ts"
import { decoderOf } from "../../../protocol/toolFormat.ts"
import { rawSchemaOf } from "./definition.ts"

export type ReadArguments = (args: Params) => Effect.Effect<unknown, string>

const MAX_PROBLEM_LENGTH = 8192

export const byJsonSchema = (schema: JsonSchema.JsonSchema): ReadArguments => {
  // The validator writes to the schema, which may be frozen.
  const validate = new CfWorkerJsonSchemaValidator().getValidator(structuredClone(schema) as JsonSchemaType)
  return (args) => {
    const { valid, errorMessage } = validate(args)
    return valid ? Effect.succeed(args) : Effect.fail(errorMessage.slice(0, MAX_PROBLEM_LENGTH))
  }
}

const bySchema = (tool: Tool.Any): ReadArguments => {
  const decode = decoderOf(tool.parametersSchema, Tool.getStrictMode(tool))
  return (args) => Effect.mapError(decode(args), ({ message }) => message.slice(0, MAX_PROBLEM_LENGTH))
}

export const argumentsReaderOf = (tool: Tool.Any): ReadArguments => {
  const raw = rawSchemaOf(tool)
  const read = raw ? byJsonSchema(raw) : bySchema(tool)
  // A framework in strict mode makes every argument required, so its model sends `null` for one that it leaves out.
  return (args) =>
    Effect.catch(read(args), (problem) => {
      const given = Object.entries(args).filter(([, value]) => value !== null)
      if (given.length === Object.keys(args).length) return Effect.fail(problem)
      return Effect.mapError(read(Object.fromEntries(given)), () => problem)
    })
}
