/** Writes a server's tools as a TypeScript module that exports them as an `effect/ai` toolkit. */
import { Predicate } from "effect"
import type { Tool } from "../../../protocol/types.ts"
import { block, byName, type Code, PRIMITIVES, quote, RESULT_PRIMITIVES, record, UNKNOWN } from "./code.ts"
import { type Declarations, Definitions } from "./definitions.ts"
import { isFalse, othersOf, Translator } from "./translator.ts"

interface ToolkitModule {
  readonly source: string
  /** One line for each part of a schema that became `unknown`, and for each tool that was left out. */
  readonly warnings: ReadonlyArray<string>
}

const HEADER = "// Written by `mcp-sessions types`. Run that again when the server's tools change."

const HINTS = [
  ["readOnlyHint", "Readonly"],
  ["destructiveHint", "Destructive"],
  ["idempotentHint", "Idempotent"],
  ["openWorldHint", "OpenWorld"]
] as const

const MAX_SHOWN_LENGTH = 200
/** For one tool. */
const MAX_WARNINGS = 100

const shown = (text: string): string =>
  quote(text.length > MAX_SHOWN_LENGTH ? `${text.slice(0, MAX_SHOWN_LENGTH)}…` : text)

/** Whether the schema names no argument and invites none. */
const takesNothing = (schema: unknown): boolean => {
  if (!Predicate.isObject(schema) || othersOf(schema)) return false
  const { properties, required, additionalProperties } = schema
  if (Array.isArray(required) && required.length > 0) return false
  if (["patternProperties", "anyOf", "oneOf", "allOf", "$ref"].some((keyword) => keyword in schema)) return false
  return Predicate.isObject(properties) ? Object.keys(properties).length === 0 : isFalse(additionalProperties)
}

/** The schema inside `{ result }`, in which `ToolkitServer` and the Python servers put a value that is no object. */
const wrappedIn = (schema: unknown): unknown => {
  if (!Predicate.isObject(schema)) return undefined
  const { properties, required } = schema
  const isWrapper =
    Predicate.isObject(properties) &&
    Object.keys(properties).length === 1 &&
    Array.isArray(required) &&
    required.includes("result") &&
    !Predicate.isObject(othersOf(schema))
  return isWrapper ? properties.result : undefined
}

const annotationsOf = ({ title, annotations }: Tool): Array<string> => {
  const label = title ?? annotations?.title
  const hints = HINTS.flatMap(([hint, key]) => {
    const value = annotations?.[hint]
    return Predicate.isBoolean(value) ? [`Tool.${key}, ${value}`] : []
  })
  return [...(Predicate.isString(label) ? [`Tool.Title, ${quote(label)}`] : []), ...hints]
}

/** A tool, and its schemas as code that still has the marks of `Definitions`. */
interface Translated {
  readonly tool: Tool
  readonly parameters: Code | undefined
  readonly success: Code
}

const translateTool = (tool: Tool, definitions: Definitions, warnings: Set<string>): Translated => {
  const limit = warnings.size + MAX_WARNINGS
  const translatorOf = (root: unknown, side: "arguments" | "result"): Translator =>
    new Translator(root, definitions, side === "result" ? RESULT_PRIMITIVES : PRIMITIVES, (path, problem) => {
      const warning =
        warnings.size < limit
          ? `${shown(side + path)} is typed as unknown, because ${problem}`
          : "more of it is typed as unknown"
      warnings.add(`The tool ${shown(tool.name)}: ${warning}.`)
    })

  const parametersOf = (schema: unknown): Code => {
    const code = translatorOf(schema, "arguments").translate(schema)
    return code.type === UNKNOWN.type ? record(UNKNOWN) : code
  }

  const successOf = (schema: unknown): Code => {
    const translator = translatorOf(schema, "result")
    const wrapped = wrappedIn(schema)
    const value = wrapped === undefined ? undefined : translator.translate(wrapped, { path: ".result", depth: 1 })
    // `typed` takes a value out of its wrapper only if that value is no object.
    if (value && !value.isObject) return value
    // Pydantic writes a model out where it is the whole result, with its name as the title.
    const title = Predicate.isObject(schema) && schema.title
    const whole = translator.translate(schema)
    return Predicate.isString(title) ? definitions.useIfDefined(title, whole) : whole
  }

  const { inputSchema, outputSchema } = tool
  return {
    tool,
    parameters: takesNothing(inputSchema) ? undefined : parametersOf(inputSchema),
    success: outputSchema === undefined ? UNKNOWN : successOf(outputSchema)
  }
}

const writeTool = ({ tool, parameters, success }: Translated, resolve: Declarations["resolve"]): string => {
  const { name, description } = tool
  const options = [
    ...(Predicate.isString(description) ? [`description: ${quote(description)}`] : []),
    ...(parameters ? [`parameters: ${resolve(parameters.schema)}`] : []),
    `success: ${resolve(success.schema)}`
  ]
  const annotations = annotationsOf(tool).map((annotation) => `\n  .annotate(${annotation})`)
  return block(`Tool.make(${quote(name)}, {`, options, "})") + annotations.join("")
}

/** The module exports `Tools`, and each definition. Tools and properties are sorted, so the order in which a server lists them changes nothing. */
export const toolkitModule = (tools: ReadonlyArray<Tool>): ToolkitModule => {
  const [definitions, warnings] = [new Definitions(), new Set<string>()]
  const translated = tools.toSorted(byName).flatMap((tool, index, sorted) => {
    if (tool.name !== sorted[index - 1]?.name) return [translateTool(tool, definitions, warnings)]
    warnings.add(`The tool ${shown(tool.name)} is listed more than once. The first is kept.`)
    return []
  })
  const { declarations, resolve } = definitions.finish()
  const made = translated.map((each) => writeTool(each, resolve))
  const imports =
    made.length > 0
      ? 'import { Schema } from "effect"\nimport { Tool, Toolkit } from "effect/ai"'
      : 'import { Toolkit } from "effect/ai"'
  const parts = [`${HEADER}\n${imports}`, ...declarations, block("export const Tools = Toolkit.make(", made, ")")]
  return { source: `${parts.join("\n\n")}\n`, warnings: [...warnings] }
}
