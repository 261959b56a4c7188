/** Expands the variables of every client's dialect, in one pass: what a variable gives is never expanded again. */
import { basename, sep } from "node:path"
import { Effect } from "effect"
import { MAX_ITEMS } from "./limits.ts"
import { type Problem, problem, shown } from "./problem.ts"
import type { Sources } from "./sources.ts"

interface Rules {
  /** Also expand a `$V` that is set. */
  readonly bare?: boolean
  /** A `${V}` with one of these names is left for the child. */
  readonly keep?: Readonly<Record<string, string>>
}

export type Expand = (where: string, text: string, rules?: Rules) => Effect.Effect<string, Problem>

export const noExpansion: Expand = (_where, text) => Effect.succeed(text)

/** An unclosed `${` matches to the end of the text, or each further one would be scanned to the end again. */
const REFERENCE = /\$\{(?<dollar>[^}]*)(?<closed>\})?|\{(?<braced>(?:env|file):[^{}]*)\}|\$(?<bare>[A-Za-z_]\w*)/g

/** Windows has names such as `ProgramFiles(x86)`. */
const VARIABLE = /^(?:env:)?(?<name>[A-Za-z_][\w()]*)(?::-(?<fallback>.*))?$/s

/** `body` is what stands between the braces. */
const resolve = (sources: Sources, where: string, body: string): Effect.Effect<string, Problem> => {
  const need = (value: string | undefined, what: string) =>
    value === undefined
      ? Effect.fail(problem(`${where} needs ${what}, which is not set`))
      : sources.charge(where, value)
  const { home, workspaceFolder } = sources

  if (body.includes("${")) return Effect.fail(problem(`${where} has one \${…} inside another`))
  if (body === "/" || body === "pathSeparator") return Effect.succeed(sep)
  if (body === "userHome") return need(home, "the context's home")
  if (body === "workspaceFolder") return need(workspaceFolder, "the context's workspaceFolder")
  if (body === "workspaceFolderBasename") {
    return need(workspaceFolder && basename(workspaceFolder), "the context's workspaceFolder")
  }
  const argument = body.slice(body.indexOf(":") + 1)
  if (body.startsWith("input:")) return need(sources.input(argument), `the input ${shown(argument)}`)
  if (body.startsWith("file:")) return Effect.map(sources.file(where, argument.trim()), (text) => text.trim())

  const { name, fallback } = VARIABLE.exec(body)?.groups ?? {}
  if (name === undefined) return Effect.fail(problem(`${where} has a \${…} of an unknown kind`))
  const value = sources.env(name)
  // As in a shell, the default also takes the place of an empty value.
  return !value && fallback !== undefined ? Effect.succeed(fallback) : need(value, `the variable ${shown(name)}`)
}

/** For one entry. */
export const makeExpand = (sources: Sources): Expand => {
  let references = 0
  return Effect.fnUntraced(function* (where, text, rules) {
    let expanded = ""
    let copied = 0
    for (const { 0: reference, index, groups } of text.matchAll(REFERENCE)) {
      const { dollar, closed, braced, bare } = groups ?? {}
      if (closed && dollar && rules?.keep && Object.hasOwn(rules.keep, dollar)) continue
      const body = closed ? dollar : bare && rules?.bare && sources.env(bare) !== undefined ? `env:${bare}` : braced
      if (body === undefined) continue
      if (++references > MAX_ITEMS) return yield* problem(`the entry has more than ${MAX_ITEMS} variables`)
      expanded += text.slice(copied, index) + (yield* resolve(sources, where, body))
      copied = index + reference.length
    }
    return expanded + text.slice(copied)
  })
}
