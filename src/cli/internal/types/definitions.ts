/**
 * The targets of a module's `$ref`s. Each tool has its own copy of a model, so names are given only once all tools have
 * been translated. Until then, code holds marks in their place.
 */
import { type Code, UNKNOWN } from "./code.ts"

interface Definition {
  /** The name that it would like to have. */
  readonly stem: string
  /** Absent while it is being translated. */
  code?: Code
}

export interface Declarations {
  readonly declarations: ReadonlyArray<string>
  /** Replaces the marks in a tool's schema. */
  readonly resolve: (schema: string) => string
}

/** No text of a server's can forge one, since `quote` escapes the invisible characters at its ends. */
const markOf = (kind: "schema" | "type", id: number): string => `\u2063${kind} ${id}\u2063`
const MARKS = /\u2063(schema|type) (\d+)\u2063/g

/** What the module uses itself, and what a compiler's output may. A stem begins with a capital, so it is no keyword. */
const RESERVED = ["Schema", "Tool", "Toolkit", "Tools", "ReadonlyArray", "Object", "Promise"]

/** Each round looks one reference deeper. Past this many, copies are left as they are. */
const MAX_ROUNDS = 32

const stemOf = (name: string): string => {
  const letters = name.replace(/[^A-Za-z\d]/g, "").slice(0, 40)
  return /^[A-Za-z]/.test(letters) ? letters.charAt(0).toUpperCase() + letters.slice(1) : `Shape${letters}`
}

/** The schema as a result has it, where an integer is any number. String literals are passed over. */
const forResults = (schema: string): string =>
  schema.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|Schema\.Int\b/g, (text) => (text === "Schema.Int" ? "Schema.Finite" : text))

/** Gives equal keys one number, counting from 0. */
const numbered = (keys: ReadonlyArray<string>): ReadonlyArray<number> => {
  const numbers = new Map([...new Set(keys)].map((key, index) => [key, index]))
  return keys.map((key) => numbers.get(key) as number)
}

const withoutIds = (schema: string): string => schema.replace(MARKS, "\u2063")

/** Numbers the definitions. Two get the same number if they have one stem and one text, and so has all that they refer to. */
const groupCopies = (definitions: ReadonlyArray<Required<Definition>>): ReadonlyArray<number> => {
  const references = definitions.map(({ code }) => Array.from(code.schema.matchAll(MARKS), ([, , id]) => Number(id)))
  let groups = numbered(definitions.map(({ stem, code }) => `${stem} ${forResults(withoutIds(code.schema))}`))
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const coarse = groups
    groups = numbered(references.map((ids, own) => [own, ...ids].map((id) => coarse[id]).join()))
    if (groups.every((group, id) => group === coarse[id])) return groups
  }
  return definitions.map((_, id) => id)
}

export class Definitions {
  private readonly all: Array<Definition> = []
  /** The ids of those that are declared, each after what it uses, but for recursion. */
  private readonly order: Array<number> = []

  /** Gives the id of a new definition, which may be used before it is declared. */
  add(reference: string): number {
    return this.all.push({ stem: stemOf(reference.slice(reference.lastIndexOf("/") + 1)) }) - 1
  }

  use(id: number): Code {
    const isObject = this.all[id]?.code?.isObject ?? false
    return { schema: markOf("schema", id), type: markOf("type", id), isObject, aliases: [id] }
  }

  /** Gives false, and declares it as unknown, if it is one of its own alternatives: no type can say that. */
  declare(id: number, given: Code): boolean {
    const reached = new Set(given.aliases)
    for (const alias of reached) for (const next of this.all[alias]?.code?.aliases ?? []) reached.add(next)
    const definition = this.all[id] as Definition
    definition.code = reached.has(id) ? UNKNOWN : given
    this.order.push(id)
    return !reached.has(id)
  }

  /** Stands for the definition that has this name and code, if the module comes to have one, and else for the code. */
  useIfDefined(name: string, code: Code): Code {
    return this.use(this.all.push({ stem: stemOf(name), code }) - 1)
  }

  /** Declares and exports each definition once. */
  finish(): Declarations {
    const all = this.all as ReadonlyArray<Required<Definition>>
    const groups = groupCopies(all)
    const firsts = new Map<number | undefined, Required<Definition>>()
    for (const id of this.order) if (!firsts.has(groups[id])) firsts.set(groups[id], all[id] as Required<Definition>)
    // Copies differ only where one has `Schema.Int` and another `Schema.Finite`.
    const differs = ({ code }: Required<Definition>, id: number): boolean =>
      withoutIds(code.schema) !== withoutIds(firsts.get(groups[id])?.code.schema ?? "")
    const loosened = new Set(all.flatMap((definition, id) => (differs(definition, id) ? [groups[id]] : [])))

    const counts = new Map(RESERVED.map((name) => [name, 1]))
    const names = new Map<number | undefined, string>()
    for (const [group, { stem }] of firsts) {
      const count = (counts.get(stem) ?? 0) + 1
      counts.set(stem, count)
      names.set(group, count === 1 ? stem : `${stem}_${count}`)
    }

    const declared = new Set<string>()
    const resolve = (text: string): string =>
      text.replace(MARKS, (_, kind: string, id: string) => {
        const name = names.get(groups[Number(id)])
        if (name === undefined) return resolve((all[Number(id)] as Required<Definition>).code.schema)
        return kind === "type" || declared.has(name) ? name : `Schema.suspend((): Schema.Codec<${name}> => ${name})`
      })
    const declarations = Array.from(firsts, ([group, { code }]) => {
      const name = names.get(group) as string
      const schema = resolve(loosened.has(group) ? forResults(code.schema) : code.schema)
      declared.add(name)
      return `export type ${name} = ${resolve(code.type)}\nexport const ${name}: Schema.Codec<${name}> = ${schema}`
    })
    return { declarations, resolve }
  }
}
