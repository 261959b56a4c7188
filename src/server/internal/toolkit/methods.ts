/** The MCP methods of a catalog, in either era. */
import * as Sdk from "@modelcontextprotocol/server"
import { Effect } from "effect"
import { type Answer, decode, invalidParams } from "../turn/direct.ts"
import type { Catalog } from "./catalog.ts"
import { NO_COMPLETION } from "./content.ts"
import { unknownResource } from "./resources.ts"
import type { Runner } from "./runner.ts"

type Message = Pick<Sdk.JSONRPCRequest, "method" | "params">

interface Method {
  readonly capability: keyof Sdk.ServerCapabilities
  readonly answer: (catalog: Catalog, message: Message, runner: Runner) => Answer
}

const { CallToolRequest, CompleteRequest, GetPromptRequest, ReadResourceRequest } = Sdk.specTypeSchemas

const definitionsOf = (served: ReadonlyMap<string, { readonly definition: unknown }>): Array<unknown> =>
  [...served.values()].map(({ definition }) => definition)

const callTool: Method["answer"] = Effect.fnUntraced(function* ({ tools }, message, runner) {
  const { params } = yield* decode(CallToolRequest, message, "tools/call request")
  const tool = tools.get(params.name)
  if (!tool) return yield* invalidParams(`Unknown tool: ${params.name}`)
  return yield* Effect.matchEffect(tool.plan(params.arguments ?? {}), {
    onFailure: Effect.succeed,
    onSuccess: runner.play
  })
})

const readResource: Method["answer"] = Effect.fnUntraced(function* ({ resources, templates }, message, runner) {
  const { uri } = (yield* decode(ReadResourceRequest, message, "resources/read request")).params
  let read = resources.get(uri)?.read(runner, uri)
  for (const template of templates.values()) read ??= template.read(runner, uri)
  return yield* read ?? unknownResource(runner, uri)
})

const getPrompt: Method["answer"] = Effect.fnUntraced(function* ({ prompts }, message, runner) {
  const { params } = yield* decode(GetPromptRequest, message, "prompts/get request")
  const prompt = prompts.get(params.name)
  return yield* prompt?.get(runner, params.arguments ?? {}) ?? invalidParams(`Unknown prompt: ${params.name}`)
})

const complete: Method["answer"] = Effect.fnUntraced(function* ({ prompts, templates }, message, runner) {
  const { ref, argument, context } = (yield* decode(CompleteRequest, message, "completion/complete request")).params
  const target = ref.type === "ref/prompt" ? prompts.get(ref.name) : templates.get(ref.uri)
  if (!target) return yield* invalidParams("Unknown prompt or resource template")
  if (!target.complete) return NO_COMPLETION
  return yield* target.complete(runner, argument.name, argument.value, context?.arguments ?? {})
})

const listing = (capability: Method["capability"], list: (catalog: Catalog) => Sdk.Result): Method => ({
  capability,
  answer: (catalog) => Effect.succeed(list(catalog))
})

const METHODS = new Map<string, Method>([
  ["tools/list", listing("tools", ({ tools }) => ({ tools: definitionsOf(tools) }))],
  ["tools/call", { capability: "tools", answer: callTool }],
  ["resources/list", listing("resources", ({ resources }) => ({ resources: definitionsOf(resources) }))],
  ["resources/templates/list", listing("resources", (all) => ({ resourceTemplates: definitionsOf(all.templates) }))],
  ["resources/read", { capability: "resources", answer: readResource }],
  ["prompts/list", listing("prompts", ({ prompts }) => ({ prompts: definitionsOf(prompts) }))],
  ["prompts/get", { capability: "prompts", answer: getPrompt }],
  ["completion/complete", { capability: "completions", answer: complete }]
])

/** Gives nothing for a method that is unknown, or of a capability that the catalog does not declare. */
export const answerFrom = (catalog: Catalog, message: Message, runner: Runner): Answer | undefined => {
  const method = METHODS.get(message.method)
  return method && catalog.capabilities[method.capability] ? method.answer(catalog, message, runner) : undefined
}
