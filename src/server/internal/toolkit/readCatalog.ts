/** Reads a catalog from the options of a `ToolkitServer` or a `FakeServer`, and from the handlers in context. */
import { Context, Effect, Predicate } from "effect"
import * as Tool from "effect/ai/Tool"
import type * as Toolkit from "effect/ai/Toolkit"
import { InvalidConfig } from "../../../core/Errors.ts"
import * as Opt from "../../../core/internal/options.ts"
import { readTaskOptions, taskField } from "../tasks/options.ts"
import type { Catalog } from "./catalog.ts"
import { readPrompt, type ServedPrompt } from "./prompts.ts"
import { readResource, readTemplate, type ServedResource, type ServedTemplate } from "./resources.ts"
import { type ServedTool, serveTool } from "./tool.ts"

const list = Opt.withDefault(Opt.field<ReadonlyArray<unknown>>("an array", Array.isArray), [])

const isToolkit = (input: unknown): boolean =>
  Predicate.hasProperty(input, "tools") && Predicate.isObject(input.tools) && Effect.isEffect(input)

export const catalogFields = {
  name: Opt.text,
  version: Opt.withDefault(Opt.text, "1.0.0"),
  instructions: Opt.optional(Opt.text),
  toolkit: Opt.field<Toolkit.Any>("a Toolkit of effect/ai, as Toolkit.make gives it", isToolkit),
  resources: list,
  prompts: list,
  multiTurn: Opt.withDefault(Opt.boolean, false),
  task: taskField
}

type CatalogOptions = Opt.Values<typeof catalogFields>

/** A tool that its caller or a model's provider runs has no handler, and is not the server's to offer. */
const isServed = (tool: Tool.Any): boolean =>
  tool.execution !== "client" && (!Tool.isProviderDefined(tool) || tool.requiresHandler)

const readTool = Effect.fnUntraced(function* (subject: string, tool: Tool.Any, options: CatalogOptions) {
  const refuse = (problem: string): InvalidConfig => {
    const message = `${subject}: the tool ${JSON.stringify(tool.name)} cannot be served: ${problem}.`
    return new InvalidConfig({ reason: "invalid", option: "toolkit", message })
  }
  const handler = Context.getOrUndefined(yield* Effect.context(), Context.Service<Tool.Handler<string>>(tool.id))
  if (!handler) return yield* refuse("it has no handler. Provide the layer that the toolkit's toLayer gives")
  return yield* Effect.try({
    try: () => serveTool(tool, handler, options),
    catch: (error) => refuse(error instanceof Error ? error.message : String(error))
  })
})

/** `subject` names the owner of the options, in errors and logs. */
export const readCatalog = Effect.fnUntraced(function* (
  subject: string,
  options: CatalogOptions
): Effect.fn.Return<Catalog, InvalidConfig> {
  const { name, version, instructions, multiTurn } = options
  const tools = new Map<string, ServedTool>()
  const resources = new Map<string, ServedResource>()
  const templates = new Map<string, ServedTemplate>()
  const prompts = new Map<string, ServedPrompt>()
  const add = <A>(map: Map<string, A>, key: string, value: A, option: string): Effect.Effect<unknown, InvalidConfig> =>
    map.has(key) ? Effect.fail(Opt.invalid(subject, option, "unique")) : Effect.succeed(map.set(key, value))

  for (const tool of Object.values(options.toolkit.tools).filter(isServed)) {
    tools.set(tool.name, yield* readTool(subject, tool, options))
  }
  for (const [index, given] of options.resources.entries()) {
    const path = `resources.${index}.`
    if (Predicate.hasProperty(given, "uriTemplate")) {
      const template = yield* readTemplate(subject, path, given)
      yield* add(templates, template.definition.uriTemplate, template, `${path}uriTemplate`)
    } else {
      const resource = yield* readResource(subject, path, given)
      yield* add(resources, resource.definition.uri, resource, `${path}uri`)
    }
  }
  for (const [index, given] of options.prompts.entries()) {
    const prompt = yield* readPrompt(subject, `prompts.${index}.`, given)
    yield* add(prompts, prompt.definition.name, prompt, `prompts.${index}.name`)
  }

  const task = yield* Effect.fromResult(readTaskOptions(subject, options.task, [...tools.keys()]))
  const capabilities = {
    tools: {},
    ...(options.resources.length > 0 && { resources: {} }),
    ...(prompts.size > 0 && { prompts: {} }),
    ...([...templates.values(), ...prompts.values()].some(({ complete }) => complete) && { completions: {} })
  }
  return {
    serverInfo: { name, version },
    instructions,
    capabilities,
    multiTurn,
    task,
    tools,
    resources,
    templates,
    prompts
  }
})
