import { Predicate, Result } from "effect"

/** An own member of an object, or an item of an array. */
export const memberOf = (holder: unknown, name: string): unknown =>
  Predicate.isObjectOrArray(holder) && Object.hasOwn(holder, name)
    ? (holder as Readonly<Record<string, unknown>>)[name]
    : undefined

/** What a `$ref` such as `#/$defs/Item` leads to within `root`. One that names another document leads to nothing. */
export const resolveReference = (root: unknown, reference: unknown): unknown => {
  if (!Predicate.isString(reference) || !/^#(\/|$)/.test(reference)) return undefined
  const pointer = Result.getOrElse(
    Result.try(() => decodeURIComponent(reference)),
    () => reference
  )
  const steps = pointer.split("/").slice(1)
  return steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~")).reduce(memberOf, root)
}
