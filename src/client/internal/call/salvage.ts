/** Makes what it can of a result that does not fit the specification, so that one odd member does not cost the rest. Pure. */
import { specTypeSchemas } from "@modelcontextprotocol/client"
import { Predicate, Record, Struct } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import type { SpecType } from "./model.ts"

/** Where a value does not fit its type: for each issue, the names that lead to it. */
export const misfits = (type: SpecType, value: unknown): ReadonlyArray<ReadonlyArray<string>> =>
  (specTypeSchemas[type]["~standard"].validate(value).issues ?? []).map(({ path = [] }) =>
    path.map((step) => String(Predicate.isObject(step) ? step.key : step))
  )

const fits = (type: SpecType, value: unknown): boolean => misfits(type, value).length === 0

/** What is inside these is the server's own data, where `null` means something. */
const OPAQUE: ReadonlySet<string> = new Set(["structuredContent", "_meta", "inputSchema", "outputSchema"])
/** No type of the specification nests deeper. */
const MAX_DEPTH = 6

/** Many servers write `null` for a member that they do not have. */
const withoutNulls = (value: unknown, depth = 0): unknown => {
  if (depth > MAX_DEPTH) return value
  if (Array.isArray(value)) return value.map((item) => withoutNulls(item, depth + 1))
  if (!Predicate.isObject(value)) return value
  const present = Record.filter(value, Predicate.isNotNull)
  return Record.map(present, (member, name) => (OPAQUE.has(name) ? member : withoutNulls(member, depth + 1)))
}

/** The value without the members that do not fit, if it can do without them. */
const trimmed = (type: SpecType, value: unknown): Params | undefined => {
  if (!Predicate.isObject(value)) return undefined
  const rest: Params = Struct.omit(
    value,
    misfits(type, value).flatMap(([name]) => name ?? [])
  )
  return fits(type, rest) ? rest : undefined
}

/** Arguments are always an object, whatever the schema says. Its keywords that do not fit are left out. */
const usableTool = (tool: unknown): Params | undefined => {
  if (!Predicate.isObject(tool)) return undefined
  const inputSchema = { ...(Predicate.isObject(tool.inputSchema) && tool.inputSchema), type: "object" }
  const odd = misfits("Tool", { ...tool, inputSchema }).flatMap(
    ([name, keyword]) => (name === "inputSchema" && keyword) || []
  )
  return trimmed("Tool", { ...tool, inputSchema: Struct.omit(inputSchema as Params, odd) })
}

/** A block of an unknown kind becomes text that holds its JSON, so that programs meet only the kinds that they know. */
const usableBlock = (block: unknown): unknown => {
  if (fits("ContentBlock", block)) return block
  const bare = Predicate.isObject(block) && Struct.omit(block, ["annotations", "_meta"])
  return fits("ContentBlock", bare)
    ? bare
    : { type: "text", text: Predicate.isString(block) ? block : JSON.stringify(block) }
}

const usableMessage = (message: unknown): unknown =>
  Predicate.isObject(message)
    ? trimmed("PromptMessage", { ...message, content: usableBlock(message.content ?? "") })
    : undefined

/** For each type of result: the member that holds its items, and what becomes of one. Nothing, if it is of no use. */
const ITEMS: { readonly [Type in SpecType]?: readonly [field: string, usable: (item: unknown) => unknown] } = {
  CallToolResult: ["content", usableBlock],
  GetPromptResult: ["messages", usableMessage],
  ReadResourceResult: [
    "contents",
    (item) => trimmed("TextResourceContents", item) ?? trimmed("BlobResourceContents", item)
  ],
  ListToolsResult: ["tools", usableTool],
  ListPromptsResult: ["prompts", (item) => trimmed("Prompt", item)],
  ListResourcesResult: ["resources", (item) => trimmed("Resource", item)],
  ListResourceTemplatesResult: ["resourceTemplates", (item) => trimmed("ResourceTemplate", item)]
}

/** The result may still not fit. `dropped` counts the items that were of no use. */
export const salvage = (type: SpecType, given: Params): { readonly result: Params; readonly dropped: number } => {
  const result = withoutNulls(given) as Params
  const [field, usable] = ITEMS[type] ?? []
  // Go writes an empty list as `null`.
  const items = field && (given[field] === null ? [] : result[field])
  if (!field || !usable || !Array.isArray(items)) return { result, dropped: 0 }
  const kept = items.filter(Predicate.isNotNull).map(usable).filter(Predicate.isNotUndefined)
  // Of a resource or a prompt, an empty result would pass for the whole.
  const isEmptied = kept.length === 0 && items.length > 0 && !type.startsWith("List") && type !== "CallToolResult"
  return isEmptied
    ? { result, dropped: 0 }
    : { result: { ...result, [field]: kept }, dropped: items.length - kept.length }
}
