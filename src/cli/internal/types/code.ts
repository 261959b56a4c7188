/** The pieces of a generated module. A server's text gets into one only through `quote`, and never into a comment. */
import { visibleJson } from "../../../protocol/visibleJson.ts"

/** A schema as source text, and the TypeScript type of its values. */
export interface Code {
  readonly schema: string
  readonly type: string
  /** Whether it is a struct or a record. */
  readonly isObject?: boolean
  /** The ids of the definitions that it stands for directly, and not inside an object or an array. */
  readonly aliases?: ReadonlyArray<number>
}

interface Property {
  readonly name: string
  readonly code: Code
  readonly isRequired: boolean
}

/** A string literal that is safe to show in editors and terminals. */
export const quote: (text: string) => string = visibleJson

/** Sorts the same in every locale. */
export const byName = (a: { readonly name: string }, b: { readonly name: string }): number =>
  a.name < b.name ? -1 : Number(a.name > b.name)

/** Puts each item on lines of its own, between the brackets. */
export const block = (open: string, items: ReadonlyArray<string>, close: string, separator = ","): string =>
  items.length === 0 ? open + close : `${open}\n${items.join(`${separator}\n`).replace(/^/gm, "  ")}\n${close}`

/** In an object literal, `__proto__` sets the prototype unless the key is computed. */
const keyOf = (name: string): string => {
  if (name === "__proto__") return `[${quote(name)}]`
  return /^[A-Za-z_]\w*$/.test(name) ? name : quote(name)
}

export const UNKNOWN: Code = { schema: "Schema.Unknown", type: "unknown" }
export const NEVER: Code = { schema: "Schema.Never", type: "never" }
export const NULL: Code = { schema: "Schema.Null", type: "null" }

export const PRIMITIVES: ReadonlyMap<unknown, Code> = new Map([
  ["string", { schema: "Schema.String", type: "string" }],
  ["number", { schema: "Schema.Finite", type: "number" }],
  ["integer", { schema: "Schema.Int", type: "number" }],
  ["boolean", { schema: "Schema.Boolean", type: "boolean" }],
  ["null", NULL]
])

/** `Schema.Int` refuses what is beyond 2^53, and one such timestamp would cost a caller the whole result. */
export const RESULT_PRIMITIVES: typeof PRIMITIVES = new Map([
  ...PRIMITIVES,
  ["integer", { schema: "Schema.Finite", type: "number" }]
])

export const literals = (values: ReadonlyArray<string | number | boolean>): Code => {
  const texts = values.map((value) => (typeof value === "string" ? quote(value) : String(value)))
  return { schema: `Schema.Literals([${texts.join(", ")}])`, type: texts.join(" | ") }
}

export const union = (members: ReadonlyArray<Code>): Code => {
  if (members.length <= 1) return members[0] ?? NEVER
  return {
    schema: `Schema.Union([${members.map(({ schema }) => schema).join(", ")}])`,
    type: members.map(({ type }) => type).join(" | "),
    aliases: members.flatMap(({ aliases }) => aliases ?? [])
  }
}

export const array = ({ schema, type }: Code): Code => ({
  schema: `Schema.Array(${schema})`,
  type: `ReadonlyArray<${type}>`
})

export const tuple = (items: ReadonlyArray<Code>): Code => ({
  schema: `Schema.Tuple([${items.map(({ schema }) => schema).join(", ")}])`,
  type: `readonly [${items.map(({ type }) => type).join(", ")}]`
})

export const record = ({ schema, type }: Code): Code => ({
  schema: `Schema.Record(Schema.String, ${schema})`,
  type: `{ readonly [key: string]: ${type} }`,
  isObject: true
})

/** With `isOpen` it keeps the properties that it does not name. */
export const struct = (properties: ReadonlyArray<Property>, isOpen: boolean): Code => {
  const fields = properties.map(
    ({ name, code, isRequired }) => `${keyOf(name)}: ${isRequired ? code.schema : `Schema.optionalKey(${code.schema})`}`
  )
  const members = properties.map(
    ({ name, code, isRequired }) => `readonly ${keyOf(name)}${isRequired ? "" : "?"}: ${code.type}`
  )
  const [schema, type] = [block("Schema.Struct({", fields, "})"), block("{", members, "}", "")]
  if (!isOpen) return { schema, type, isObject: true }
  const rest = record(UNKNOWN)
  return {
    schema: `Schema.StructWithRest(${schema}, [${rest.schema}])`,
    type: `${type} & ${rest.type}`,
    isObject: true
  }
}

export const described = (code: Code, description: unknown): Code =>
  typeof description === "string" && description !== ""
    ? { ...code, schema: `${code.schema}.annotate({ description: ${quote(description)} })` }
    : code
