/** A framework in strict mode makes every member required, so its model sends `null` for one that it leaves out. */

import { type JsonSchema, Predicate } from "effect"
import { memberOf, resolveReference } from "../../../protocol/jsonPointer.ts"

type Json = JsonSchema.JsonSchema

const listOf = (value: unknown): ReadonlyArray<unknown> => (Array.isArray(value) ? value : [])

/** Whether the schema has a `const` or an `enum` that rules out this value, which is no object. */
const excludes = (schema: unknown, value: unknown): boolean =>
  Predicate.isObject(schema) &&
  (("const" in schema && schema.const !== value) || (Array.isArray(schema.enum) && !schema.enum.includes(value)))

/** Whether the value's tag shows that it is another member of a union. */
const isOtherMember = ({ properties }: Json, value: Json): boolean =>
  Object.entries(value).some(
    ([name, member]) => member !== null && typeof member !== "object" && excludes(memberOf(properties, name), member)
  )

const itemSchemaOf = ({ prefixItems, items, additionalItems }: Json, index: number): unknown =>
  Array.isArray(items) ? (items[index] ?? additionalItems) : (listOf(prefixItems)[index] ?? items)

const memberSchemaOf = (shape: Json, name: string): unknown => {
  const { type, properties, additionalProperties, anyOf, oneOf, allOf, $ref } = shape
  const isRecord = type === "object" && !(properties || anyOf || oneOf || allOf || $ref)
  const others = Predicate.isObject(additionalProperties) ? additionalProperties : isRecord || undefined
  return memberOf(properties, name) ?? others
}

/**
 * Leaves out, at any depth, each optional member that is `null` and whose schema refuses that. A `null` that any reading of
 * the schema allows is kept, since it has a meaning. Gives `args` itself if nothing is left out.
 */
export const nullDropperOf = (root: Json): ((args: unknown) => unknown) => {
  const refusals = new Map<Json, boolean>()
  const refusesNull = (schema: unknown): boolean => {
    if (!Predicate.isObject(schema)) return schema === false
    const known = refusals.get(schema)
    if (known !== undefined) return known
    // This ends the search in a schema that refers to itself.
    refusals.set(schema, false)
    const { type, not, $ref, allOf, anyOf, oneOf } = schema
    const refuses =
      (type !== undefined && ![type].flat().includes("null")) ||
      excludes(schema, null) ||
      memberOf(not, "type") === "null" ||
      [resolveReference(root, $ref), ...listOf(allOf)].some(refusesNull) ||
      [anyOf, oneOf].some((members) => Array.isArray(members) && members.every(refusesNull))
    refusals.set(schema, refuses)
    return refuses
  }

  /** The schemas, and all that they refer to or combine. Each is there once, so unions do not multiply the work. */
  const shapesOf = (schemas: ReadonlyArray<unknown>): Array<Json> => {
    const shapes = new Set(schemas.filter(Predicate.isObject))
    for (const { $ref, allOf, anyOf, oneOf } of shapes) {
      const parts = [resolveReference(root, $ref), ...listOf(allOf), ...listOf(anyOf), ...listOf(oneOf)]
      for (const part of parts.filter(Predicate.isObject)) shapes.add(part)
    }
    return [...shapes]
  }

  const dropInArray = (value: ReadonlyArray<unknown>, shapes: ReadonlyArray<Json>): unknown => {
    const items = value.map((item, index) =>
      drop(
        item,
        shapes.map((shape) => itemSchemaOf(shape, index))
      )
    )
    return items.every((item, index) => item === value[index]) ? value : items
  }

  const dropInObject = (value: Json, shapes: ReadonlyArray<Json>): unknown => {
    const given = Object.entries(value)
    const kept = given.flatMap(([name, member]): Array<[string, unknown]> => {
      const schemas = shapes.map((shape) => memberSchemaOf(shape, name)).filter(Predicate.isNotUndefined)
      const isOptionalIn = ({ properties, required }: Json): boolean =>
        memberOf(properties, name) !== undefined && !listOf(required).includes(name)
      const isLeftOut = member === null && shapes.some(isOptionalIn) && schemas.every(refusesNull)
      return isLeftOut ? [] : [[name, drop(member, schemas)]]
    })
    const isSame = kept.length === given.length && kept.every(([name, member]) => member === value[name])
    return isSame ? value : Object.fromEntries(kept)
  }

  const drop = (value: unknown, schemas: ReadonlyArray<unknown>): unknown => {
    const shapes = Predicate.isObjectOrArray(value) ? shapesOf(schemas) : []
    if (shapes.length === 0) return value
    if (Array.isArray(value)) return dropInArray(value, shapes)
    return dropInObject(
      value as Json,
      shapes.filter((shape) => !isOtherMember(shape, value as Json))
    )
  }

  return (args) => drop(args, [root])
}
