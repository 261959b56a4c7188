/** Checks a call's arguments before anything runs. A failure is text from which a model can mend them. */

import type { JsonSchemaType } from "@modelcontextprotocol/server"
import { CfWorkerJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker"
import { Effect, type JsonSchema, Predicate, Schema } from "effect"
import * as Tool from "effect/ai/Tool"
import type { Params } from "../../../protocol/messages.ts"
import { decoderOf } from "../../../protocol/toolFormat.ts"
import { MAX_PROBLEM_LENGTH } from "./content.ts"
import { rawSchemaOf } from "./definition.ts"
import { nullDropperOf } from "./nulls.ts"

export type ReadArguments = (args: Params) => Effect.Effect<unknown, string>

/** Naming every problem costs far more than finding the first, so it is done only for arguments within these limits. */
const MAX_EXPLAINED_VALUES = 200
const MAX_EXPLAINED_DEPTH = 4

const isSmall = (args: Params): boolean => {
  let level: Array<unknown> = [args]
  for (let [depth, count] = [0, 0]; level.length > 0; depth++) {
    count += level.length
    if (depth > MAX_EXPLAINED_DEPTH || count > MAX_EXPLAINED_VALUES) return false
    level = level.flatMap((value) => (Predicate.isObjectOrArray(value) ? Object.values(value) : []))
  }
  return true
}

/** Throws if the schema is of an unknown dialect. A fault that only a call finds, such as a broken `$ref`, is a defect. */
export const byJsonSchema = (schema: JsonSchema.JsonSchema): ReadArguments => {
  // The validator writes to the schema, which may be frozen.
  const validate = new CfWorkerJsonSchemaValidator().getValidator(structuredClone(schema) as JsonSchemaType)
  return (args) =>
    Effect.suspend(() => {
      const { valid, errorMessage } = validate(args)
      return valid ? Effect.succeed(args) : Effect.fail(errorMessage.slice(0, MAX_PROBLEM_LENGTH))
    })
}

const bySchema = (tool: Tool.Any): ReadArguments => {
  const isStrict = Tool.getStrictMode(tool)
  const decode = decoderOf(tool.parametersSchema, isStrict)
  const explain = Schema.decodeUnknownEffect(
    Schema.toCodecJson(tool.parametersSchema as Schema.Codec<unknown, unknown>),
    { errors: "all", onExcessProperty: isStrict ? "error" : "ignore" }
  )
  return (args) =>
    decode(args).pipe(
      Effect.catch((first) => (isSmall(args) ? explain(args) : Effect.fail(first))),
      Effect.mapError(({ message }) => message.slice(0, MAX_PROBLEM_LENGTH))
    )
}

/** `inputSchema` is the one that the tool is listed with. */
export const argumentsReaderOf = (tool: Tool.Any, inputSchema: JsonSchema.JsonSchema): ReadArguments => {
  const raw = rawSchemaOf(tool)
  const read = raw ? byJsonSchema(raw) : bySchema(tool)
  const dropNulls = nullDropperOf(inputSchema)
  return (args) =>
    Effect.catch(read(args), (problem) => {
      const given = dropNulls(args) as Params
      return given === args ? Effect.fail(problem) : read(given)
    })
}
