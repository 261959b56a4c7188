/** The prompts of a server. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate, SchemaAST } from "effect"
import * as Opt from "../../../core/internal/options.ts"
import type { Params } from "../../../protocol/messages.ts"
import type { Answer } from "../turn/direct.ts"
import { type Complete, completerOf, labelFields, parameterFields, parametersReaderOf, produce } from "./content.ts"
import type { Runner } from "./runner.ts"

export interface ServedPrompt {
  readonly definition: Sdk.Prompt
  readonly get: (runner: Runner, args: Params) => Answer<Sdk.GetPromptResult>
  readonly complete: Complete | undefined
}

const fields = { ...labelFields, ...parameterFields, content: Opt.callback<(params: unknown) => unknown>() }

const toResult = (description: string | undefined, given: unknown): Sdk.GetPromptResult => {
  const messages = Predicate.isString(given) ? [{ role: "user", content: { type: "text", text: given } }] : given
  const checked = Sdk.specTypeSchemas.GetPromptResult["~standard"].validate({ description, messages })
  if (checked.issues) throw new TypeError("content must give a string or messages.", { cause: checked.issues })
  return checked.value
}

/** `path` is the place of `given` among the options of `owner`. */
export const readPrompt = Effect.fnUntraced(function* (owner: string, path: string, given: unknown) {
  const { content, parameters = {}, completion, ...labels } = yield* Opt.read(owner, fields, given, path)
  const subject = `${owner}: the prompt ${JSON.stringify(labels.name)}`
  const readParameters = parametersReaderOf(parameters)
  const described = Object.entries(parameters).map(([name, { ast }]) => ({
    name,
    description: SchemaAST.resolveDescription(ast),
    required: !SchemaAST.isOptional(SchemaAST.toEncoded(ast))
  }))
  const convert = (value: unknown) => toResult(labels.description, value)
  return {
    definition: { ...labels, arguments: described },
    get: (runner, args) =>
      Effect.flatMap(readParameters(args), (params) => produce(runner, subject, () => content(params), convert)),
    complete: completion && completerOf(subject, completion)
  } satisfies ServedPrompt
})
