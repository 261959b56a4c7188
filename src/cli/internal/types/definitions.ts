import { type Code, UNKNOWN } from "./code.ts"

/** The targets of a module's `$ref`s, each declared once, before its first use. */
export class Definitions {
  readonly declarations: Array<string> = []
  private readonly declared = new Map<string, Code>()
  private readonly counts = new Map<string, number>()

  /** An identifier that recalls the reference. Its suffix keeps it from every other, and from the imports and keywords. */
  nameFor(reference: string): string {
    const letters = reference
      .slice(reference.lastIndexOf("/") + 1)
      .replace(/[^A-Za-z\d]/g, "")
      .slice(0, 40)
    const stem = /^[A-Za-z]/.test(letters) ? letters : `Shape${letters}`
    const count = (this.counts.get(stem) ?? 0) + 1
    this.counts.set(stem, count)
    return `${stem}_${count}`
  }

  /** A use of the definition. One that is not declared yet is being defined, so the use is recursive. */
  use(name: string): Code {
    const code = this.declared.get(name)
    const schema = code ? name : `Schema.suspend((): Schema.Codec<${name}> => ${name})`
    return { schema, type: name, isObject: code?.isObject ?? false, aliases: [name] }
  }

  /** Gives false, and declares it as unknown, if it is one of its own alternatives: no type can say that. */
  declare(name: string, given: Code): boolean {
    const reached = new Set(given.aliases)
    for (const alias of reached) for (const next of this.declared.get(alias)?.aliases ?? []) reached.add(next)
    const code = reached.has(name) ? UNKNOWN : given
    this.declared.set(name, code)
    this.declarations.push(`type ${name} = ${code.type}\nconst ${name}: Schema.Codec<${name}> = ${code.schema}`)
    return !reached.has(name)
  }
}
