/** The resources and resource templates of a server. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect, Predicate, Result } from "effect"
import * as Opt from "../../../core/internal/options.ts"
import { Code, type Params } from "../../../protocol/messages.ts"
import type { Answer } from "../turn/direct.ts"
import { type Complete, completerOf, labelFields, parameterFields, parametersReaderOf, produce } from "./content.ts"
import type { Runner } from "./runner.ts"
import { uriMatcherOf } from "./uriMatcher.ts"

type Read = (runner: Runner, uri: string) => Answer<Sdk.ReadResourceResult>

export interface ServedResource {
  readonly definition: Sdk.Resource
  readonly read: Read
}

export interface ServedTemplate {
  readonly definition: Sdk.ResourceTemplateType
  /** Gives nothing if the URI does not match. */
  readonly read: (runner: Runner, uri: string) => ReturnType<Read> | undefined
  readonly complete: Complete | undefined
}

/** Each template is tried in turn, at a cost that grows with the URI's length. */
const MAX_MATCHED_LENGTH = 2048

const isPlain = (content: unknown): content is string | Uint8Array =>
  Predicate.isString(content) || content instanceof Uint8Array

const isResult = (content: unknown): content is Sdk.ReadResourceResult =>
  !Sdk.specTypeSchemas.ReadResourceResult["~standard"].validate(content).issues

const common = { ...labelFields, mimeType: Opt.optional(Opt.text) }

const resourceFields = {
  uri: Opt.field<string>("a URI", (input) => Predicate.isString(input) && URL.canParse(input)),
  ...common,
  content: Opt.field<unknown>(
    "a string, bytes, a result with contents, or an effect of one",
    (input) => isPlain(input) || Effect.isEffect(input) || isResult(input)
  )
}

const templateFields = {
  uriTemplate: Opt.field<string>(
    'a URI template, such as "shop://items/{id}"',
    (input) => Predicate.isString(input) && Result.isSuccess(Result.try(() => new Sdk.UriTemplate(input)))
  ),
  ...common,
  ...parameterFields,
  content: Opt.callback<(params: unknown) => unknown>()
}

const toResult = (uri: string, mimeType: string | undefined, content: unknown): Sdk.ReadResourceResult => {
  if (isPlain(content)) {
    const body = Predicate.isString(content) ? { text: content } : { blob: Buffer.from(content).toString("base64") }
    return { contents: [{ uri, mimeType, ...body }] }
  }
  if (isResult(content)) return content
  throw new TypeError("content must give a string, bytes, or a result with contents.")
}

/** The template's variables in `uri`, with their percent-encoding undone. A URI whose encoding is broken matches nothing. */
const match = (matcher: ReturnType<typeof uriMatcherOf>, uri: string): Params | undefined => {
  const variables = uri.length <= MAX_MATCHED_LENGTH && matcher(uri)
  if (!variables) return undefined
  const decode = (value: string | Array<string>) =>
    Array.isArray(value) ? value.map(decodeURIComponent) : decodeURIComponent(value)
  const decodeAll = () => Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, decode(value)]))
  return Result.getOrUndefined(Result.try(decodeAll))
}

/** `path` is the place of `given` among the options of `owner`. */
export const readResource = Effect.fnUntraced(function* (owner: string, path: string, given: unknown) {
  const { content, ...definition } = yield* Opt.read(owner, resourceFields, given, path)
  const subject = `${owner}: the resource ${JSON.stringify(definition.name)}`
  const read: Read = (runner, uri) => {
    const convert = (value: unknown) => toResult(uri, definition.mimeType, value)
    // Content that is fixed runs none of the user's code, and so needs no conversation.
    return Effect.isEffect(content)
      ? produce(runner, subject, () => content, convert)
      : Effect.succeed(convert(content))
  }
  return { definition, read } satisfies ServedResource
})

export const readTemplate = Effect.fnUntraced(function* (owner: string, path: string, given: unknown) {
  const { content, parameters, completion, ...definition } = yield* Opt.read(owner, templateFields, given, path)
  const subject = `${owner}: the resource ${JSON.stringify(definition.name)}`
  const template = new Sdk.UriTemplate(definition.uriTemplate)
  if (Object.keys(parameters ?? {}).some((name) => !template.variableNames.includes(name))) {
    return yield* Opt.invalid(owner, `${path}parameters`, "schemas for variables of the template")
  }
  const matcher = uriMatcherOf(definition.uriTemplate)
  const readParameters = parameters ? parametersReaderOf(parameters) : Effect.succeed<unknown>
  const read: ServedTemplate["read"] = (runner, uri) => {
    const variables = match(matcher, uri)
    if (!variables) return undefined
    const convert = (value: unknown) => toResult(uri, definition.mimeType, value)
    return Effect.flatMap(readParameters(variables), (params) =>
      produce(runner, subject, () => content(params), convert)
    )
  }
  return { definition, read, complete: completion && completerOf(subject, completion) } satisfies ServedTemplate
})

export const unknownResource = ({ isModern }: Runner, uri: string): Answer<never> =>
  Effect.fail({
    code: isModern ? Code.invalidParams : Code.resourceNotFound,
    message: "Resource not found",
    data: { uri }
  })
