/** How the values of an `effect/ai` tool travel as MCP. `ToolkitServer` writes this format, and `typed` reads it. */
import { Effect, type JsonSchema, Predicate, Schema, SchemaAST } from "effect"

/** In the `_meta` of an error result: the declared failure, encoded by its schema. */
export const FAILURE_KEY = "mcp-sessions/failure"

/** In the `_meta` of an error result: `{ kind, tag? }`, as Effect's own `McpServer` classifies its errors. */
export const ERROR_KIND_KEY = "website.effect/toolError"

/** In the `_meta` of every result of a `multiTurn` server that reached a conversation: its id. */
export const CONVERSATION_KEY = "mcp-sessions/conversationId"

/**
 * How a result is put in `structuredContent`: not at all, as it is, or as `{ result }`. Clients up to revision 2025-11-25
 * refuse structured content that is no object.
 */
export type ResultForm = "absent" | "object" | "wrapped"

/** A JSON Schema whose definitions are kept apart, so that its root can be put inside another schema. */
export interface SchemaDocument {
  readonly root: JsonSchema.JsonSchema
  readonly definitions: JsonSchema.Definitions
}

const DEFINITION = "#/$defs/"

/** The JSON Schema of the encoded side. MCP wants to see an object at the root, so a `$ref` there is replaced. */
export const documentOf = (schema: Schema.Constraint, isStrict = false): SchemaDocument => {
  const document = Schema.toJsonSchemaDocument(schema, { onExcessProperty: isStrict ? "error" : "ignore" })
  const { $ref, ...beside } = document.schema
  if (!Predicate.isString($ref)) return { root: document.schema, definitions: document.definitions }
  const name = decodeURIComponent($ref.slice(DEFINITION.length)).replaceAll("~1", "/").replaceAll("~0", "~")
  const { [name]: root, ...others } = document.definitions
  const isRecursive = JSON.stringify(document.definitions).includes(JSON.stringify($ref))
  return { root: { ...root, ...beside }, definitions: isRecursive ? document.definitions : others }
}

export const formOf = (success: Schema.Constraint): ResultForm => {
  const encoded = SchemaAST.toEncoded(success.ast)
  if (SchemaAST.isVoid(encoded) || SchemaAST.isUndefined(encoded)) return "absent"
  return documentOf(success).root.type === "object" ? "object" : "wrapped"
}

const isPlainObject = (value: unknown): value is Record<string, unknown> =>
  Predicate.isObject(value) && Object.getPrototypeOf(value) === Object.prototype

/** Leaves out the members that are `undefined`, as `JSON.stringify` does. */
const withoutUndefined = (value: unknown): unknown => {
  if (Array.isArray(value)) return value.map(withoutUndefined)
  if (!isPlainObject(value)) return value
  const members = Object.entries(value).filter(([, member]) => member !== undefined)
  return Object.fromEntries(members.map(([name, member]) => [name, withoutUndefined(member)]))
}

/** The services that a schema needs are in the public types, and are there when these functions run. */
const jsonCodecOf = (schema: Schema.Constraint) => Schema.toCodecJson(schema as Schema.Codec<unknown, unknown>)

export type Convert = (value: unknown) => Effect.Effect<unknown, Schema.SchemaError>

/**
 * Each conversion is tried with these options first. Otherwise a union takes the first member that fits, and drops the
 * properties that only a later member has. `errors: "all"` must not be added: with it a member that has failed still reads
 * its children, so each level of a recursive union doubles the time.
 */
const EXACT: SchemaAST.ParseOptions = { onExcessProperty: "error" }

/**
 * Encodes a value as JSON. A member that is `undefined` is left out where the schema allows that: Effect would send
 * `null`, which other servers refuse for an optional member.
 */
export const encoderOf = (schema: Schema.Constraint): Convert => {
  const encode = Schema.encodeUnknownEffect(jsonCodecOf(schema))
  return (value) =>
    Effect.try(() => withoutUndefined(value)).pipe(
      Effect.flatMap((defined) => Effect.catch(encode(defined, EXACT), () => encode(defined))),
      Effect.catch(() => encode(value))
    )
}

/** Unless `isStrict`, properties that the schema does not know are dropped. A failure names the first problem only. */
export const decoderOf = (schema: Schema.Constraint, isStrict = false): Convert => {
  const decode = Schema.decodeUnknownEffect(jsonCodecOf(schema))
  if (isStrict) return (json) => decode(json, EXACT)
  return (json) => Effect.catch(decode(json, EXACT), () => decode(json))
}
