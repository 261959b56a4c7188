/**
 * Translates one JSON Schema. `SchemaRepresentation` would refuse a whole document for one part of it; here only that part
 * becomes unknown. Keywords that narrow a value and not its type, such as `pattern`, are left for the server to check.
 */

import { Predicate } from "effect"
import { resolveReference } from "../../../protocol/jsonPointer.ts"
import { visibleJson } from "../../../protocol/visibleJson.ts"
import * as C from "./code.ts"
import type { Definitions } from "./definitions.ts"

type Json = Readonly<Record<string, unknown>>

/** The compiler gives up on types that are nested much deeper. */
const MAX_DEPTH = 24
/** `allOf` copies what it refers to, so a small schema can have a huge translation. */
const MAX_PARTS = 20_000
/** Each copy repeats its descriptions, names and constants, too. In characters. */
const MAX_TEXT = 2_000_000
/** What is charged for the code around a name or a schema. */
const ITEM_LENGTH = 32

const OBJECT_KEYWORDS = ["properties", "additionalProperties", "patternProperties", "required"]
const ARRAY_KEYWORDS = ["items", "prefixItems"]
const UNTRANSLATED_KEYWORDS = ["not", "if", "$dynamicRef", "$recursiveRef", "dependentSchemas"]

const has = (json: Json, keywords: ReadonlyArray<string>): boolean => keywords.some((keyword) => keyword in json)

const propertiesOf = ({ properties }: Json): Json => (Predicate.isObject(properties) ? properties : {})

const requiredOf = ({ required }: Json): ReadonlyArray<string> =>
  Array.isArray(required) ? required.filter(Predicate.isString) : []

/** The Go SDK writes the schema `false` as `{ "not": {} }`. */
export const isFalse = (json: unknown): boolean =>
  json === false ||
  (Predicate.hasProperty(json, "not") &&
    (json.not === true || (Predicate.isObject(json.not) && Object.keys(json.not).length === 0)))

/** The schema of the properties that an object does not name, if it invites any. */
export const othersOf = ({ additionalProperties }: Json): unknown =>
  isFalse(additionalProperties) ? undefined : additionalProperties

const isLiteral = (value: unknown): value is string | number | boolean =>
  Predicate.isString(value) || Number.isFinite(value) || Predicate.isBoolean(value)

/** The place in a schema that is being translated. */
interface At {
  /** The properties that lead to it, for a warning. */
  readonly path: string
  readonly depth: number
}

const into = ({ path, depth }: At, step = ""): At => ({ path: path + step, depth: depth + 1 })

export class Translator {
  private readonly root: unknown
  private readonly definitions: Definitions
  private readonly primitives: typeof C.PRIMITIVES
  private readonly warn: (path: string, problem: string) => void
  /** The definition of each target of a `$ref`. */
  private readonly ids = new Map<unknown, number>()
  private parts = 0
  private text = 0

  constructor(
    root: unknown,
    definitions: Definitions,
    primitives: typeof C.PRIMITIVES,
    warn: (path: string, problem: string) => void
  ) {
    this.root = root
    this.definitions = definitions
    this.primitives = primitives
    this.warn = warn
  }

  /** `json` is the root, or a part of it. */
  translate(json: unknown, at: At = { path: "", depth: 0 }): C.Code {
    this.text += ITEM_LENGTH
    if (json === true) return C.UNKNOWN
    if (isFalse(json)) return C.NEVER
    if (!Predicate.isObject(json)) return this.unknown(at, "it is not a schema")
    if (at.depth > MAX_DEPTH) return this.unknown(at, `it is nested more than ${MAX_DEPTH} deep`)
    if (++this.parts > MAX_PARTS) return this.unknown({ ...at, path: "" }, `it has more than ${MAX_PARTS} parts`)
    if (!this.affords([json.description, json.const, json.enum, json.type])) return this.tooLong(at)
    const code = this.shapeOf(json, at)
    return C.described(json.nullable === true ? C.union([code, C.NULL]) : code, json.description)
  }

  /** Charges for texts that are about to be written. */
  private affords(texts: ReadonlyArray<unknown>): boolean {
    if (this.text <= MAX_TEXT) this.text += visibleJson(texts).length
    return this.text <= MAX_TEXT
  }

  private tooLong(at: At): C.Code {
    return this.unknown({ ...at, path: "" }, `it has more than ${MAX_TEXT} characters`)
  }

  private unknown({ path }: At, problem: string): C.Code {
    this.warn(path, problem)
    return C.UNKNOWN
  }

  private shapeOf(json: Json, at: At): C.Code {
    const { $ref, allOf, anyOf, oneOf, ...own } = json
    const hasOwnShape = "properties" in own || has(own, ARRAY_KEYWORDS)
    if ("const" in json) return this.enumOf([json.const], at)
    if (Array.isArray(json.enum)) return this.enumOf(json.enum, at)
    if ($ref !== undefined && !hasOwnShape) return this.reference($ref, at)
    if (Array.isArray(allOf) || $ref !== undefined) return this.intersection(json, at)
    const members = anyOf ?? oneOf
    if (!Array.isArray(members)) return this.typed(own, at)
    // Beside a shape of its own, alternatives mostly say which properties go together. They may also add some.
    const addsProperties = members.some((member) => Predicate.isObject(member) && has(member, ["properties", "$ref"]))
    if (hasOwnShape) return this.typed(addsProperties ? { ...own, additionalProperties: true } : own, at)
    const typed = members.map((member) => (Predicate.isObject(member) ? { type: own.type, ...member } : member))
    return C.union(typed.map((member) => this.translate(member, into(at))))
  }

  private enumOf(values: ReadonlyArray<unknown>, at: At): C.Code {
    const plain = values.filter((value) => value !== null)
    if (!plain.every(isLiteral)) return this.unknown(at, "it has a constant that is an object or an array")
    return C.union([...(plain.length > 0 ? [C.literals(plain)] : []), ...(values.includes(null) ? [C.NULL] : [])])
  }

  private reference(reference: unknown, at: At): C.Code {
    const target = resolveReference(this.root, reference)
    if (target === undefined) return this.unknown(at, "its $ref leads to nothing in the same schema")
    const known = this.ids.get(target)
    if (known !== undefined) return this.definitions.use(known)
    const id = this.definitions.add(String(reference))
    this.ids.set(target, id)
    if (!this.definitions.declare(id, this.translate(target, into(at)))) this.warn(at.path, "it is defined as itself")
    return this.definitions.use(id)
  }

  /** An `allOf`, or a `$ref` beside properties. Objects are joined, unless they disagree about a property. */
  private intersection(json: Json, at: At): C.Code {
    const { allOf, ...own } = json
    const isAlias = Array.isArray(allOf) && allOf.length === 1 && !has(own, ["type", "$ref", ...OBJECT_KEYWORDS])
    if (isAlias) return this.translate(allOf[0], into(at))
    const parts = new Set<unknown>([json])
    for (const part of parts) {
      if (!Predicate.isObject(part) || ++this.parts > MAX_PARTS) return this.unknown(at, "its allOf cannot be joined")
      if ("$ref" in part) parts.add(resolveReference(this.root, part.$ref))
      if (Array.isArray(part.allOf)) for (const member of part.allOf) parts.add(member)
    }
    const all = [...parts] as Array<Json>
    const [type = "object", ...otherTypes] = new Set(all.map((part) => part.type).filter(Predicate.isNotUndefined))
    const properties = new Map(all.flatMap((part) => Object.entries(propertiesOf(part))))
    const agrees = (part: Json): boolean =>
      !has(part, ["anyOf", "oneOf", ...ARRAY_KEYWORDS]) &&
      Object.entries(propertiesOf(part)).every(
        ([name, each]) => each === properties.get(name) || JSON.stringify(each) === JSON.stringify(properties.get(name))
      )
    const hasShape = all.some((part) => has(part, ["type", ...OBJECT_KEYWORDS]))
    if (!hasShape || otherTypes.length > 0 || !all.every(agrees)) return this.unknown(at, "its allOf cannot be joined")
    const additionalProperties = all.some((part) => othersOf(part) || part.patternProperties) || undefined
    const required = all.flatMap(requiredOf)
    return this.typed({ type, properties: Object.fromEntries(properties), required, additionalProperties }, at)
  }

  private typed(json: Json, at: At): C.Code {
    const implied = has(json, OBJECT_KEYWORDS) ? "object" : has(json, ARRAY_KEYWORDS) ? "array" : undefined
    const type = json.type ?? implied
    if (type === undefined) {
      const keyword = UNTRANSLATED_KEYWORDS.find((keyword) => keyword in json)
      return keyword ? this.unknown(at, `it is described only by ${C.quote(keyword)}`) : C.UNKNOWN
    }
    const codeOf = (name: unknown): C.Code => {
      if (name === "object") return this.object(json, at)
      if (name === "array") return this.array(json, at)
      return this.primitives.get(name) ?? this.unknown(at, "its type is not one of JSON Schema's")
    }
    return C.union([...new Set([type].flat())].map(codeOf))
  }

  private array({ items = true, prefixItems, minItems, maxItems, additionalItems }: Json, at: At): C.Code {
    const [prefix, rest] = Array.isArray(items) ? [items, additionalItems] : [prefixItems, items]
    if (!Array.isArray(prefix)) return C.array(this.translate(items, into(at, "[]")))
    const isFixed = (isFalse(rest) || maxItems === prefix.length) && (minItems ?? prefix.length) === prefix.length
    if (!isFixed) return C.array(this.unknown(into(at, "[]"), "it is in a tuple of no fixed length"))
    return C.tuple(prefix.map((item, index) => this.translate(item, into(at, `[${index}]`))))
  }

  private object(json: Json, at: At): C.Code {
    const [given, required] = [propertiesOf(json), new Set(requiredOf(json))]
    const names = [...new Set([...Object.keys(given), ...required])].sort()
    this.text += names.length * ITEM_LENGTH
    if (!this.affords(names)) return this.tooLong(at)
    const { additionalProperties = true, patternProperties } = json
    const others = othersOf(json)
    const hasTypedOthers =
      patternProperties !== undefined || (Predicate.isObject(others) && Object.keys(others).length > 0)
    if (names.length === 0 && !patternProperties) return C.record(this.translate(additionalProperties, into(at, ".*")))
    if (hasTypedOthers) this.warn(`${at.path}.*`, "a type for some properties only cannot be expressed")
    const properties = names.map((name) => ({
      name,
      code: Object.hasOwn(given, name) ? this.translate(given[name], into(at, `.${name}`)) : C.UNKNOWN,
      isRequired: required.has(name)
    }))
    const isOpen = Boolean(others || patternProperties) || !("properties" in json)
    return names.length === 0 ? C.record(C.UNKNOWN) : C.struct(properties, isOpen)
  }
}
