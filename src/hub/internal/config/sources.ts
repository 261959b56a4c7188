/** Where the text that a config refers to comes from: the context, and for `read` the disk. */
import { resolve } from "node:path"
import { Effect } from "effect"
import * as Opt from "../../../core/internal/options.ts"
import { isTable } from "./data.ts"
import { readText } from "./files.ts"
import { MAX_ADDED_TEXT, MAX_REFERENCED_BYTES, MIB } from "./limits.ts"
import { describe, type Problem, problem } from "./problem.ts"

type Texts = Readonly<Record<string, string | undefined>>

const texts = Opt.field<Texts>(
  "an object of strings",
  (input) => isTable(input) && Object.values(input).every((value) => value === undefined || typeof value === "string")
)

export const contextFields = {
  env: Opt.optional(texts),
  inputs: Opt.optional(texts),
  home: Opt.optional(Opt.text),
  workspaceFolder: Opt.optional(Opt.text)
}

type Context = Opt.Values<typeof contextFields>

export interface Sources {
  readonly env: (name: string) => string | undefined
  readonly input: (id: string) => string | undefined
  readonly home: string | undefined
  readonly workspaceFolder: string | undefined
  /** The text of a file, already charged. */
  readonly file: (where: string, path: string) => Effect.Effect<string, Problem>
  /** Counts text that is about to be added to an entry against `MAX_ADDED_TEXT`, and gives it back. */
  readonly charge: (where: string, text: string) => Effect.Effect<string, Problem>
}

const lookUp = (values: Texts | undefined) => (name: string) =>
  values && Object.hasOwn(values, name) ? values[name] : undefined

/** Paths are resolved from `folder`. Without one, no file is read. */
export const makeSources = ({ env, inputs, home, workspaceFolder }: Context, folder?: string): Sources => {
  let added = 0

  const file = Effect.fnUntraced(function* (where: string, path: string) {
    if (folder === undefined) return yield* problem(`${where} needs a file, and parse reads none`)
    const target = resolve(folder, home !== undefined && /^~[/\\]/.test(path) ? home + path.slice(1) : path)
    const text = yield* Effect.mapError(readText(target, MAX_REFERENCED_BYTES), (cause) =>
      problem(`${where} refers to a file: ${describe(cause)}`)
    )
    return yield* charge(where, text)
  })

  const charge = Effect.fnUntraced(function* (where: string, text: string) {
    if (added + text.length > MAX_ADDED_TEXT) {
      return yield* problem(
        `with ${where}, variables and files add more than ${MAX_ADDED_TEXT / MIB} MiB to the config`
      )
    }
    added += text.length
    return text
  })

  return { env: lookUp(env), input: lookUp(inputs), home, workspaceFolder, file, charge }
}
