/** Reads members of the parsed data, each as the type that it must have. */
import { Effect } from "effect"
import { MAX_ITEMS } from "./limits.ts"
import { type Position, type Problem, problem, shown } from "./problem.ts"

export type Table = Readonly<Record<string, unknown>>

/**
 * Stands for the value of a key that was given twice, with different values. Letting the last one win could drop a
 * restriction, and refusing the file would punish a repeat among an editor's other settings. So only reading it fails.
 */
export class Repeated {
  readonly at: Position | undefined
  constructor(at?: Position) {
    this.at = at
  }
}

/** A number as it was typed, where printing it would differ: `1.10`, `007`, or an id too long for a double. */
export const numberAsTyped = (value: number, source: string): number | string =>
  String(value) === source ? value : source

export const isTable = (value: unknown): value is Table =>
  Object.prototype.toString.call(value) === "[object Object]" && !(value instanceof Repeated)

export const isAbsent = (value: unknown): value is null | undefined => value === undefined || value === null

/** Gives the members of a table by name, whatever their case, so that a typed `Disabled` is not passed over. */
export type Members = (name: string) => unknown

export const membersOf = (table: unknown): Members => {
  const members = new Map<string, unknown>()
  for (const [key, value] of Object.entries(isTable(table) ? table : {})) {
    const name = key.trim().toLowerCase()
    members.set(name, members.has(name) ? new Repeated() : value)
  }
  return (name) => members.get(name.toLowerCase())
}

export const mustBe = (where: string, expected: string, value: unknown): Problem =>
  value instanceof Repeated ? problem(`${where} is given twice`, value.at) : problem(`${where} must be ${expected}`)

const tooMany = (where: string): Problem => problem(`${where} has more than ${MAX_ITEMS} items`)

export const readFlag = (where: string, value: unknown): Effect.Effect<boolean | undefined, Problem> => {
  if (isAbsent(value) || typeof value === "boolean") return Effect.succeed(value ?? undefined)
  if (typeof value === "string" && /^(true|yes|on)$/i.test(value)) return Effect.succeed(true)
  if (typeof value === "string" && /^(false|no|off)$/i.test(value)) return Effect.succeed(false)
  return Effect.fail(mustBe(where, "true or false", value))
}

export const readString = (where: string, value: unknown): Effect.Effect<string, Problem> =>
  typeof value === "string" ? Effect.succeed(value) : Effect.fail(mustBe(where, "text", value))

/** Numbers and booleans become text. */
const readScalar = (where: string, value: unknown): Effect.Effect<string, Problem> =>
  readString(where, ["number", "bigint", "boolean"].includes(typeof value) ? String(value) : value)

export const readList = (where: string, value: unknown): Effect.Effect<ReadonlyArray<string>, Problem> => {
  if (isAbsent(value)) return Effect.succeed([])
  if (!Array.isArray(value)) return Effect.fail(mustBe(where, "a list", value))
  if (value.length > MAX_ITEMS) return Effect.fail(tooMany(where))
  return Effect.forEach(value, (item, index) => readScalar(`${where}[${index}]`, item))
}

export const readPairs = (
  where: string,
  value: unknown
): Effect.Effect<ReadonlyArray<readonly [string, unknown]>, Problem> => {
  if (isAbsent(value)) return Effect.succeed([])
  if (!isTable(value)) return Effect.fail(mustBe(where, "an object, with a member for each name", value))
  const pairs = Object.entries(value)
  return pairs.length > MAX_ITEMS ? Effect.fail(tooMany(where)) : Effect.succeed(pairs)
}

/** The members of an object as text, each passed through `convert`. A null one is kept as `undefined`. */
export const readTexts = Effect.fnUntraced(function* (
  where: string,
  value: unknown,
  convert: (where: string, text: string) => Effect.Effect<string, Problem>
) {
  const texts: Array<readonly [string, string | undefined]> = []
  for (const [key, item] of yield* readPairs(where, value)) {
    const path = `${where}.${shown(key)}`
    texts.push([key, isAbsent(item) ? undefined : yield* convert(path, yield* readScalar(path, item))])
  }
  return texts
})
