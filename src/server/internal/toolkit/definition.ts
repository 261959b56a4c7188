/** An `effect/ai` tool as `tools/list` describes it. */
import type { Tool as McpTool } from "@modelcontextprotocol/server"
import { Context, type JsonSchema, Predicate } from "effect"
import * as Tool from "effect/ai/Tool"
import { documentOf, type ResultForm, type SchemaDocument } from "../../../protocol/toolFormat.ts"
import { conversationId } from "../agent/agent.ts"

type Json = JsonSchema.JsonSchema

const joined = ({ root, definitions }: SchemaDocument): Json =>
  Object.keys(definitions).length > 0 ? { ...root, $defs: definitions } : root

/** Whether a schema with no `type` accepts objects: it is a union of them, or accepts nearly anything, as `Struct({})` does. */
const acceptsObjects = ({ type, anyOf, oneOf, $ref }: Json, definitions: JsonSchema.Definitions): boolean => {
  if (type !== undefined) return type === "object"
  const target = Predicate.isString($ref) ? definitions[$ref.slice($ref.lastIndexOf("/") + 1)] : undefined
  if (target?.type !== undefined) return target.type === "object"
  const members = anyOf ?? oneOf
  return !Array.isArray(members) || members.some((member) => acceptsObjects(member, definitions))
}

/** The JSON Schema that a dynamic tool was given in place of an Effect schema. */
export const rawSchemaOf = (tool: Tool.Any): Json | undefined => (Tool.isDynamic(tool) ? tool.jsonSchema : undefined)

const inputSchemaOf = (tool: Tool.Any): Json => {
  const raw = rawSchemaOf(tool)
  const isStrict = Tool.getStrictMode(tool) === true
  const { root, definitions } = raw
    ? { root: structuredClone(raw), definitions: {} }
    : documentOf(tool.parametersSchema, isStrict)
  if (!acceptsObjects(root, definitions))
    throw new TypeError("its parameters must be an object, such as a Schema.Struct")
  // For `Struct({})` Effect writes "not null", and model providers refuse `not` at the root. They want `properties`, too.
  const { not, ...rest } = root
  const isImplied = Predicate.isObject(not) && not.type === "null"
  return joined({ root: { type: "object", properties: {}, ...(isImplied ? rest : root) }, definitions })
}

const outputSchemaOf = (tool: Tool.Any, form: ResultForm): Json | undefined => {
  if (form === "absent") return undefined
  const { root, definitions } = documentOf(tool.successSchema)
  const wrapper = { type: "object", properties: { result: root }, required: ["result"] }
  return joined({ root: form === "object" ? root : wrapper, definitions })
}

const withId = (schema: Json, property: Json, isRequired: boolean): Json => {
  const properties = Predicate.isObject(schema.properties) ? schema.properties : {}
  if (Object.hasOwn(properties, "conversationId")) throw new TypeError("with multiTurn, conversationId is reserved")
  const required = Array.isArray(schema.required) ? schema.required : []
  return {
    ...schema,
    properties: { ...properties, conversationId: property },
    ...(isRequired && { required: [...required, "conversationId"] })
  }
}

/** Throws if the tool cannot be described, with the reason. */
export const definitionOf = (tool: Tool.Any, form: ResultForm, multiTurn: boolean): McpTool => {
  const { name, annotations } = tool
  const [input, output] = [inputSchemaOf(tool), outputSchemaOf(tool, form)]
  const title = Context.getOrUndefined(annotations, Tool.Title)
  const readOnlyHint = Context.get(annotations, Tool.Readonly)
  return {
    name,
    title,
    description: Tool.getDescription(tool),
    inputSchema: multiTurn ? withId(input, conversationId, false) : input,
    outputSchema: multiTurn && output ? withId(output, { type: "string" }, true) : output,
    annotations: {
      title,
      readOnlyHint,
      destructiveHint: annotations.mapUnsafe.has(Tool.Destructive.key)
        ? Context.get(annotations, Tool.Destructive)
        : !readOnlyHint,
      idempotentHint: Context.get(annotations, Tool.Idempotent),
      openWorldHint: Context.get(annotations, Tool.OpenWorld)
    },
    _meta: Context.getOrUndefined(annotations, Tool.Meta)
  } as McpTool
}
