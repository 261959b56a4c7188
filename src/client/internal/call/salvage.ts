/** Makes what it can of a result that does not fit the specification, so that one odd member does not cost the rest. Pure. */
import { Predicate, Record, Result, Struct } from "effect"
import type { Params } from "../../../protocol/messages.ts"
import { misfits, type SpecType } from "../../../protocol/specTypes.ts"

/** Each item is checked on its own, which takes time. A result with more than this many only loses its `null`s. */
const MAX_ITEMS = 10_000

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

/** The members of `value` that do not fit its type. */
const oddMembers = (type: SpecType, value: Params): ReadonlyArray<string> =>
  misfits(type, value).map(([name = ""]) => name)

/** The value without its `null`s and the members that do not fit, if it can do without them. */
const trimmed = (type: SpecType, given: unknown): Params | undefined => {
  const value = withoutNulls(given)
  if (!Predicate.isObject(value)) return undefined
  const odd = oddMembers(type, value)
  if (odd.length === 0) return value
  if (!odd.every((name) => name in value)) return undefined
  const rest: Params = Struct.omit(value, odd)
  return misfits(type, rest).length === 0 ? rest : undefined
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

const usableContents = (contents: unknown): Params | undefined =>
  trimmed("TextResourceContents", contents) ?? trimmed("BlobResourceContents", contents)

const BLOCK_TYPES: ReadonlyMap<unknown, SpecType> = new Map([
  ["text", "TextContent"],
  ["image", "ImageContent"],
  ["audio", "AudioContent"],
  ["resource_link", "ResourceLink"],
  ["resource", "EmbeddedResource"]
])

const knownBlock = (block: Params): Params | undefined => {
  const type = BLOCK_TYPES.get(block.type)
  if (type === "EmbeddedResource") return trimmed(type, { ...block, resource: usableContents(block.resource) })
  return type && trimmed(type, block)
}

/**
 * A block of an unknown kind becomes text that holds its JSON, so that programs meet only the kinds that they know.
 * One that nests too deeply to be written stays as it is, and so its result is refused.
 */
const usableBlock = (block: unknown): unknown => {
  const known = Predicate.isObject(block) && knownBlock(block)
  if (known) return known
  const text = Predicate.isString(block) ? block : Result.getOrUndefined(Result.try(() => JSON.stringify(block)))
  return text === undefined ? block : { type: "text", text }
}

const usableMessage = (message: unknown): unknown =>
  Predicate.isObject(message)
    ? trimmed("PromptMessage", { ...message, content: usableBlock(message.content ?? "") })
    : undefined

/** For each type of result: the member that holds its items, and what becomes of one. Nothing, if it is of no use. */
const ITEMS: { readonly [Type in SpecType]?: readonly [field: string, usable: (item: unknown) => unknown] } = {
  CallToolResult: ["content", usableBlock],
  GetPromptResult: ["messages", usableMessage],
  ReadResourceResult: ["contents", usableContents],
  ListToolsResult: ["tools", usableTool],
  ListPromptsResult: ["prompts", (item) => trimmed("Prompt", item)],
  ListResourcesResult: ["resources", (item) => trimmed("Resource", item)],
  ListResourceTemplatesResult: ["resourceTemplates", (item) => trimmed("ResourceTemplate", item)]
}

/**
 * These members are never dropped, since the result would then mean something else. If one does not fit, the result is
 * refused.
 */
const MEANINGFUL: ReadonlySet<string> = new Set(["isError", "structuredContent"])

/** The result may still not fit. `dropped` counts the items that were of no use. */
export const salvage = (type: SpecType, given: Params): { readonly result: Params; readonly dropped: number } => {
  const asGiven = () => ({ result: withoutNulls(given) as Params, dropped: 0 })
  const [field, usable] = ITEMS[type] ?? []
  // Go writes an empty list as `null`.
  const items = field && (given[field] === null ? [] : given[field])
  if (!field || !usable || !Array.isArray(items) || items.length > MAX_ITEMS) return asGiven()
  const kept = items.filter(Predicate.isNotNull).map(usable).filter(Predicate.isNotUndefined)
  // A resource or prompt with no usable item is refused, since an empty one would look complete.
  if (kept.length === 0 && items.length > 0 && !type.startsWith("List") && type !== "CallToolResult") return asGiven()
  const frame = withoutNulls({ ...given, [field]: [] }) as Params
  const odd = oddMembers(type, frame).filter((name) => !MEANINGFUL.has(name))
  return { result: { ...Struct.omit(frame, odd), [field]: kept }, dropped: items.length - kept.length }
}
